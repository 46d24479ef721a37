-- What the specs share. All that it hands out is cleaned up after each spec.
local outbox = require("outbox")
local uv = require("luv")

local support = { skipped = {} }

-- A sanitizer's runtime goes to the Lua programs that the specs start, and to no other program.
support.preload = os.getenv("LD_PRELOAD")
uv.os_unsetenv("LD_PRELOAD")

local deferred = {}

function support.defer(fn)
  deferred[#deferred + 1] = fn
end

function support.clean_up()
  while #deferred > 0 do
    table.remove(deferred)()
  end
end

function support.quote(word)
  return "'" .. word:gsub("'", "'\\''") .. "'"
end

-- Returns the command's output, standard error included, and its exit status.
function support.shell(command)
  local pipe = assert(io.popen("(" .. command .. ") 2>&1"))
  local output = pipe:read("a")
  return output, select(3, pipe:close())
end

function support.scratch_dir()
  local dir = assert(uv.fs_realpath(assert(uv.fs_mkdtemp(uv.os_tmpdir() .. "/outbox-spec-XXXXXX"))))
  support.defer(function()
    support.shell("rm -rf " .. support.quote(dir))
  end)
  return dir
end

-- nil if there is no such file.
function support.read_file(path)
  local file <close> = io.open(path, "rb")
  return file and file:read("a")
end

function support.write_file(path, text)
  local file <close> = assert(io.open(path, "wb"))
  assert(file:write(text))
end

function support.lines_of(path)
  local lines = {}
  for line in (support.read_file(path) or ""):gmatch("([^\n]*)\n") do
    lines[#lines + 1] = line
  end
  return lines
end

function support.setenv(name, value)
  local before = os.getenv(name)
  uv.os_setenv(name, value)
  support.defer(function()
    return before and uv.os_setenv(name, before) or uv.os_unsetenv(name)
  end)
end

support.sleep = uv.sleep

function support.free_port()
  local socket = uv.new_tcp()
  assert(socket:bind("127.0.0.1", 0))
  local port = socket:getsockname().port
  socket:close()
  uv.run("nowait")
  return port
end

-- Polls until `condition` returns something, and returns that. The limit only ends a hang.
function support.wait_for(what, condition, limit_ms)
  local deadline = uv.hrtime() + (limit_ms or 120000) * 1e6
  repeat
    local result = condition()
    if result then
      return result
    end
    uv.sleep(5)
  until uv.hrtime() > deadline
  error("gave up waiting for " .. what, 2)
end

local Process = {}
Process.__index = Process

function Process:output()
  return support.read_file(self.output_path)
end

function Process:has_ended()
  uv.run("nowait")
  return self.status ~= nil
end

-- Returns its exit status, or minus the signal that ended it.
function Process:wait(limit_ms)
  support.wait_for("a process to end", function()
    return self:has_ended()
  end, limit_ms)
  return self.status
end

-- Returns its output, and fails unless it ends well.
function Process:succeed(limit_ms)
  local status = self:wait(limit_ms)
  assert(status == 0, ("a process ended with %d:\n%s"):format(status, self:output()))
  return self:output()
end

function Process:await_output(text)
  support.wait_for(text, function()
    local ended, found = self:has_ended(), self:output():find(text, 1, true)
    return found or assert(not ended, "a process ended early:\n" .. self:output()) and nil
  end)
end

function Process:signal(name)
  if not self:has_ended() then
    self.handle:kill(name)
  end
end

-- Starts a program, with its output and errors in one file. `env` adds to the environment.
function support.spawn(command, env)
  local process = setmetatable({ output_path = support.scratch_dir() .. "/output" }, Process)
  local output = assert(uv.fs_open(process.output_path, "a", tonumber("600", 8)))
  local variables, merged = {}, uv.os_environ()
  merged.LD_PRELOAD = command[1] == support.lua and support.preload or nil
  for name, value in pairs(env or {}) do
    merged[name] = value
  end
  for name, value in pairs(merged) do
    variables[#variables + 1] = name .. "=" .. value
  end
  local options = { args = { table.unpack(command, 2) }, env = variables }
  options.stdio = { nil, output, output }
  process.handle, process.pid = assert(uv.spawn(command[1], options, function(code, signal)
    process.status = signal ~= 0 and -signal or code
    process.handle:close()
  end))
  uv.fs_close(output)
  support.defer(function()
    process:signal("sigkill")
    process:wait()
  end)
  return process
end

support.lua = uv.exepath()

-- A place is one empty store, with a scratch directory beside it.
local Place = {}
Place.__index = Place

-- Opens a box. Its log lines collect in `place.log`, as { level, message, fields }.
function Place:open(options)
  options = options or {}
  options.spool_dir = options.spool_dir or self.spool_dir
  options.log = options.log
    or function(level, message, fields)
      table.insert(self.log, { level = level, message = message, fields = fields })
    end
  local box = assert(outbox.open(self.url, options))
  support.defer(function()
    box:close()
  end)
  return box
end

-- The log lines that hold this text.
function Place:logged(text)
  local found = {}
  for _, line in ipairs(self.log) do
    found[#found + 1] = line.message:find(text, 1, true) and line or nil
  end
  return found
end

local PRELUDE = [[
local outbox, uv, system = require("outbox"), require("luv"), require("spec.system")
local url, dir, spool_dir = %q, %q, %s
local function open(options)
  options = options or {}
  options.spool_dir = options.spool_dir or spool_dir
  return assert(outbox.open(url, options))
end
local function note(name, ...)
  local file <close> = assert(io.open(dir .. "/" .. name, "a"))
  file:write(table.concat({ ... }, " ") .. "\n")
end
local function die() uv.kill(uv.os_getpid(), "sigkill") end
io.stdout:setvbuf("line")
]]

-- Runs Lua code in a process of its own. It has `outbox`, `uv`, `system`, `url`, `dir`,
-- `open(options)`, `die()`, and `note(name, ...)`, which adds a line to `place:notes(name)`.
function Place:start(code, env)
  local path = support.scratch_dir() .. "/program.lua"
  local spool_dir = self.spool_dir and ("%q"):format(self.spool_dir) or "nil"
  support.write_file(path, PRELUDE:format(self.url, self.dir, spool_dir):gsub("\n", " ") .. code)
  return support.spawn({ support.lua, path }, env)
end

function Place:notes(name)
  return support.lines_of(self.dir .. "/" .. name)
end

function Place:await_notes(name, count)
  support.wait_for(("%d notes of %s"):format(count, name), function()
    return #self:notes(name) >= count
  end)
end

-- The rows of the svelty_outbox view, read as any other program would, in order of `_id`.
function Place:view()
  return self.store.view(self)
end

-- Inserts a row into svelty_outbox_intake, as any other program would. Its values are strings.
function Place:insert_intake(row)
  return self.store.insert_intake(self, row)
end

-- A store's support module has `create(place)`, which sets `url` and maybe `spool_dir`, and
-- `view(place)` and `insert_intake(place, row)`.
function support.place(store_name)
  local store = require("spec.support.stores." .. (store_name or "sqlite"))
  local place = setmetatable({ store = store, dir = support.scratch_dir(), log = {} }, Place)
  store.create(place)
  return place
end

-- SQLite, and each server whose URL is in the environment.
support.stores = { "sqlite" }
for _, name in ipairs({ "postgres", "mariadb", "mongodb" }) do
  local variable = "OUTBOX_TEST_" .. name:upper()
  if os.getenv(variable) then
    table.insert(support.stores, name)
  else
    table.insert(support.skipped, ("%s, since %s is not set"):format(name, variable))
  end
end

-- Calls `define(new_place, store_name)` in a block tagged with each store's name.
function support.on_each_store(title, define)
  for _, name in ipairs(support.stores) do
    require("busted").describe(("%s on #%s"):format(title, name), function()
      define(function()
        return support.place(name)
      end, name)
    end)
  end
end

-- Subscribes a handler that collects its events, and then does what `handler` does.
function support.collect(box, name, patterns, options, handler)
  local events = {}
  assert(box:subscribe(name, patterns, function(event)
    events[#events + 1] = event
    if handler then
      return handler(event)
    end
  end, options))
  return events
end

-- One field of each event's payload.
function support.pluck(events, field)
  local values = {}
  for index, event in ipairs(events) do
    values[index] = event.payload[field or "n"]
  end
  return values
end

function support.range(first, last)
  local numbers = {}
  for number = first, last do
    numbers[#numbers + 1] = number
  end
  return numbers
end

-- Emits { n = 1 } to { n = count }, each on an aggregate of its own unless one is given.
function support.emit_many(box, count, aggregate_id)
  local ids = {}
  for n = 1, count do
    ids[n] = box:emit("entry:create", "entry", aggregate_id or n, { n = n })
  end
  return ids
end

-- Makes every delivery that is due, and returns the totals.
function support.drain(box)
  local totals = { delivered = 0, failed = 0 }
  repeat
    local result = assert(box:process_batch(100000))
    totals.delivered = totals.delivered + result.delivered
    totals.failed = totals.failed + result.failed
  until result.processed == 0
  return totals
end

function support.await_drained(box)
  support.wait_for("the backlog to drain", function()
    return box:pending_count() == 0
  end)
end

function support.advance(box, ms)
  box._core:move_clock(ms)
  box._core:reconsider()
end

return support
