--- Opening a box: its options, and the store that its URL names.
local Box = require("outbox.box")
local check = require("outbox.check")
local core = require("outbox.core")
local retry = require("outbox.retry")

---@class outbox.Options
---@field flush_ms? integer a flush starts when the oldest buffered event is this old: 25
---@field flush_events? integer or when this many wait: 64
---@field retry? outbox.RetryPolicy|outbox.RetryPreset
---@field lease_ms? integer how long a dead worker holds up its work: 15000
---@field wait_ms? integer how long a call waits for a lock, or for room in the spool: 5000
---@field sync? "full"|"normal" "normal" leaves out the fsync of each flush
---@field spool_dir? string
---@field spool_bytes? integer how much can be buffered: 16 MiB
---@field create? boolean false fails with "not_found" where there is no store yet
---@field allow_networks? string|string[] CIDR ranges that webhooks may reach, though not public
---@field ca_file? string PEM certificates that webhooks trust, in place of the system's
---@field log? outbox.Logger

local MIB = 1 << 20

---@type outbox.Check
local function check_network(value, name)
  if not core.is_network(check.string(value, name)) then
    check.refuse(name, 'an address, or a range like "10.0.0.0/8"', value)
  end
  return value
end

---@type outbox.Check
local function check_networks(value, name)
  local is_empty = type(value) == "table" and next(value) == nil
  return is_empty and {} or check.list(check_network)(value, name)
end

--- The file is read later, when the host may have changed its directory.
---@type outbox.Check
local function check_readable(value, name)
  local file <close>, problem = io.open(check.text(value, name), "rb")
  if not file then
    error(("%s cannot be read: %s"):format(name, problem), 0)
  end
  return value:find("^/") and value or ("%s/%s"):format(assert(core.working_directory()), value)
end

local check_options = check.options({
  flush_ms = check.duration(0),
  flush_events = check.integer(1, 1 << 40),
  retry = retry.check,
  lease_ms = check.duration(30),
  wait_ms = check.duration(0),
  sync = check.one_of("full", "normal"),
  spool_dir = check.text,
  spool_bytes = check.integer(9 * MIB, 1 << 40),
  create = check.boolean,
  allow_networks = check_networks,
  ca_file = check_readable,
  log = check.callable,
})

local STORES = {
  postgres = "postgres",
  postgresql = "postgres",
  mariadb = "mariadb",
  mysql = "mariadb",
  mongodb = "mongodb",
  ["mongodb+srv"] = "mongodb",
}

--- Messages leave the URL out, since it may hold a password.
---@param url string
---@return lightuserdata? driver
---@return string? message
---@return outbox.Code? code
local function find_driver(url)
  local scheme = url:match("^(%a[%w+.-]*)://")
  if url == ":memory:" then
    error("open: url must be a file, since an outbox in memory would lose its events", 0)
  elseif not scheme then
    return core.sqlite
  end
  local store = STORES[scheme:lower()]
  if not store then
    local message = "open: url must be a file's path, or start with postgres://, mariadb:// or"
    error(("%s mongodb://, not %s://"):format(message, scheme), 0)
  end
  local module = "outbox.store." .. store
  if not (package.loaded[module] or package.searchpath(module, package.cpath)) then
    local message = "%s:// needs the rock outbox-%s: luarocks --lua-version 5.4 install outbox-%s"
    return nil, message:format(scheme, store, store), "not_installed"
  end
  return (require(module))
end

---@param url string a SQLite file's path, or postgres://, mariadb:// or mongodb://
---@param options? outbox.Options
---@return outbox.Box? box
---@return string? message
---@return outbox.Code? code
return function(url, options)
  local given = check_options(options, "open: options")
  local driver, message, code = find_driver(check.text(url, "open: url"))
  if not driver then
    return nil, message, code
  end
  local engine
  engine, message, code = core.open(driver, url, {
    create = given.create ~= false,
    spool_dir = given.spool_dir,
    spool_bytes = given.spool_bytes or (16 * MIB),
    retry = core.encode(given.retry or {}),
    flush_ms = given.flush_ms or 25,
    flush_events = given.flush_events or 64,
    lease_ms = given.lease_ms or 15000,
    wait_ms = given.wait_ms or 5000,
    sync = given.sync ~= "normal",
    allow_networks = given.allow_networks,
    ca_file = given.ca_file,
    collects_log = given.log ~= nil,
  })
  if not engine then
    return nil, message, code
  end

  local box = setmetatable({
    _core = engine,
    _url = url,
    _options = given,
    _log = given.log,
    _retry = given.retry,
    _disabled = os.getenv("DISABLE_OUTBOX") == "true",
    _worker = { functions = {}, roles = {}, parked = {}, forks = 0, running = 0, started = 0 },
  }, Box)
  if box._disabled then
    engine:say("warn", "DISABLE_OUTBOX is true: no event is stored, and nothing polls")
  end
  return box:_returning(box)
end
