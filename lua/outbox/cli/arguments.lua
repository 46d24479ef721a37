--- What the commands' arguments have in common: their help, durations, filters, and the store.
local exit = require("outbox.cli.exit")
local instant = require("outbox.instant")
local outbox = require("outbox")
local terminal = require("outbox.cli.terminal")
local uv = require("luv")

local arguments = {}

---@class outbox.cli.Command
---@field name string
---@field summary string
---@field details? string
---@field examples string[]
---@field run? fun(args: table): integer? returns the exit status, if it is not 0

--- Adds a command, and returns argparse's object for it.
---@param parent table
---@param command outbox.cli.Command
---@return table
function arguments.command(parent, command)
  return parent
    :command(command.name)
    :summary(command.summary)
    :description(command.summary .. (command.details and " " .. command.details or ""))
    :epilog("Examples:\n   " .. table.concat(command.examples, "\n   "))
    :action(function(args)
      args.run = command.run or args.run
    end)
end

--- A word of a command line that can be pasted into a shell.
---@param word string
---@return string
function arguments.quote(word)
  return word:find("^[%w_][%w_.:/@-]*$") and word or "'" .. word:gsub("'", "'\\''") .. "'"
end

---@return integer epoch_ms
function arguments.now()
  local seconds, microseconds = uv.gettimeofday()
  return seconds * 1000 + microseconds // 1000
end

-- The converters below return a value, or nil and a message, as argparse expects.

local EPOCH_MS_DIGITS = 13 -- fewer would be seconds, or an age that lacks its unit
local UNIT_MS = { ms = 1, s = 1000, m = 60000, h = 3600000, d = 86400000, w = 604800000 }

---@param text string
---@return integer? ms
---@return string? problem
function arguments.duration(text)
  local digits, unit = text:match("^(%d+)(%l+)$")
  if not UNIT_MS[unit] or #digits > 9 then
    return nil, ("'%s' is not a duration like 90s, 30m, 12h or 7d"):format(text)
  end
  return math.tointeger(tonumber(digits)) * UNIT_MS[unit]
end

--- A date, epoch milliseconds, or a duration before now.
---@param text string
---@return integer? epoch_ms
---@return string? problem
function arguments.instant(text)
  local ago = arguments.duration(text)
  local epoch_ms = ago and arguments.now() - ago
    or #text == EPOCH_MS_DIGITS and arguments.count(text)
    or instant.parse(text)
  if not epoch_ms then
    local forms = "an age like 2h or 7d, a date like 2027-01-31T12:00Z, or epoch milliseconds"
    return nil, ("'%s' is not %s"):format(text, forms)
  end
  return math.max(epoch_ms, 0)
end

---@param text string
---@return integer? count
---@return string? problem
function arguments.count(text)
  local count = text:find("^%d+$") and math.tointeger(tonumber(text))
  if not count then
    return nil, ("'%s' is not a whole number"):format(text)
  end
  return count
end

local FILTERS = {
  { "subscription", "NAME", "Only this subscription's." },
  { "type", "PATTERN", "Only this type, or with a last * all that start so." },
  { "tenant", "TENANT", "Only this tenant's." },
  { "aggregate_type", "TYPE", "Only on this type of aggregate." },
  { "aggregate_id", "ID", "Only on this aggregate." },
  { "since", "TIME", "Only those created since: 2h, 7d, 2027-01-31T12:00Z.", arguments.instant },
  { "before", "TIME", "Only those created before.", arguments.instant },
}

--- Adds the options that choose events.
---@param command table
---@param except? string
---@return table command
function arguments.add_filters(command, except)
  for _, filter in ipairs(FILTERS) do
    if filter[1] ~= except then
      local option = command:option("--" .. filter[1]:gsub("_", "-"), filter[3]):argname(filter[2])
      option:overwrite(false):convert(filter[4] or tostring)
    end
  end
  return command
end

---@param args table
---@return table filter empty if none was given
function arguments.filter(args)
  local which = {}
  for _, filter in ipairs(FILTERS) do
    which[filter[1]] = args[filter[1]]
  end
  return which
end

---@type outbox.Logger
local function log_trouble(level, message)
  if level ~= "info" then
    terminal.tell(("outbox: %s: %s"):format(level, message))
  end
end

---@param args table
---@return string
function arguments.url(args)
  local url = args.db or os.getenv("OUTBOX_DB") or ""
  if url == "" then
    exit.with(exit.USAGE, "name the store with --db URL, or in OUTBOX_DB")
  end
  return url
end

--- Opens the store that the command line names. It creates none, unless `options` say so.
---@param args table
---@param options? outbox.Options
---@return outbox.Box? box
---@return string? message
---@return outbox.Code? code
function arguments.try_open(args, options)
  local given = options or {}
  given.create, given.log = given.create or false, given.log or log_trouble
  given.allow_networks = args.allow_network[1] and args.allow_network
  given.spool_dir, given.ca_file = args.spool_dir, args.ca_file
  return outbox.open(arguments.url(args), given)
end

---@param args table
---@param options? outbox.Options
---@return outbox.Box
function arguments.open(args, options)
  return exit.unless(arguments.try_open(args, options))
end

return arguments
