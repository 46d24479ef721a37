--- `worker`: delivers until it is told to stop, and logs and prunes as it goes.
local arguments = require("outbox.cli.arguments")
local display = require("outbox.display")
local exit = require("outbox.cli.exit")
local instant = require("outbox.instant")
local terminal = require("outbox.cli.terminal")
local uv = require("luv")

local LEVELS = { info = 1, warn = 2, error = 3 }
local PRUNING_SLICE_NS = 10e6
local SHORTEST_REST_MS, LONGEST_REST_MS = 1000, 60000

---@param args table
---@return outbox.Logger
local function new_logger(args)
  local as_json = args.json or args.log_format == "json"
  return function(level, message, fields)
    if LEVELS[level] < LEVELS[args.log_level] then
      return
    end
    local time = instant.format(arguments.now())
    if not as_json then
      return terminal.tell(("%s %-5s %s"):format(time, level, message))
    end
    fields.time, fields.level = time, level
    fields.message = utf8.len(message) and message or display.visible(message)
    terminal.tell(terminal.encode(fields))
  end
end

---@param path string
---@return fun(box: outbox.Box)
local function load_handlers(path)
  local chunk, problem = loadfile(path, "t")
  local loaded, register = chunk ~= nil, problem ---@type boolean, any
  if chunk then
    loaded, register = pcall(chunk)
  end
  if not loaded then
    exit.with(exit.USAGE, "cannot load the handlers: %s", tostring(register))
  elseif type(register) ~= "function" then
    exit.with(exit.USAGE, "%s must return a function(box), not %s", path, type(register))
  end
  return register
end

--- One pass of `cleanup`, as a coroutine that yields once it has had its slice of time.
---@param box outbox.Box
---@param retain_ms integer
---@param log outbox.Logger
---@return boolean unfinished
local function prune(box, retain_ms, log)
  local since = uv.hrtime()
  local count, problem = box:cleanup(instant.format(math.max(arguments.now() - retain_ms, 0)), {
    progress = function()
      if uv.hrtime() - since >= PRUNING_SLICE_NS then
        coroutine.yield(true)
        since = uv.hrtime()
      end
    end,
  })
  if not count then
    log("warn", "pruning failed, and will be tried again: " .. problem, {})
  elseif count > 0 then
    log("info", "pruned " .. display.counted(count, "event"), { count = count })
  end
  return false
end

--- A chore that prunes in passes, and rests between them for a tenth of the time retained.
---@param box outbox.Box
---@param retain_ms integer
---@param log outbox.Logger
---@return fun(): boolean
local function new_pruner(box, retain_ms, log)
  local rest_ns = math.min(math.max(retain_ms // 10, SHORTEST_REST_MS), LONGEST_REST_MS) * 1e6
  local pass, due = nil, 0
  return function()
    pass = pass or uv.hrtime() >= due and coroutine.wrap(prune)
    if pass and not pass(box, retain_ms, log) then
      pass, due = nil, uv.hrtime() + rest_ns
    end
    return pass and true or false
  end
end

local function worker(args)
  local log, registrars = new_logger(args), {}
  for index, path in ipairs(args.handlers) do
    registrars[index] = load_handlers(path)
  end
  local box <close> = arguments.open(args, { create = true, log = log, lease_ms = args.lease })
  for index, register in ipairs(registrars) do
    local registered, problem = pcall(register, box)
    if not registered then
      exit.with(exit.FAILED, "%s failed: %s", args.handlers[index], tostring(problem))
    end
  end

  local pruner, started = args.retain and new_pruner(box, args.retain, log), false
  local function chore()
    if not started then -- only now would a signal stop it cleanly
      started = true
      log("info", "the worker has started", { pid = math.tointeger(uv.os_getpid()) })
    end
    return pruner and pruner()
  end
  exit.unless(box:run({ idle_exit_ms = args.drain and 0, stop_on_signal = true, chore = chore }))
  exit.unless(box:close())
  log("info", "the worker has stopped", {})
end

return function(parser)
  local command = arguments.command(parser, {
    name = "worker",
    summary = "Deliver events to webhooks and Lua handlers.",
    details = "On SIGTERM or SIGINT it starts nothing more, finishes what is running and frees the"
      .. " rest. A second signal ends it at once. It logs on standard error.",
    examples = {
      "outbox worker --handlers handlers.lua --retain 7d",
      "outbox worker --drain --allow-network 10.0.0.0/8 --log-format json",
    },
    run = worker,
  })
  command:option("--handlers", "A Lua file that returns function(box)."):argname("FILE"):count("*")
  command:flag("--drain", "End once nothing is due.")
  command
    :option("--retain", "Delete events once they were delivered that long ago: 12h, 7d.")
    :argname("AGE")
    :convert(arguments.duration)
  command
    :option("--lease", "How long its work is held up if it dies. By default, 15s.")
    :argname("TIME")
    :convert(arguments.duration)
  command:option("--log-format", "How to log.", "text"):choices({ "text", "json" })
  command:option("--log-level", "The least to log.", "info"):choices({ "info", "warn", "error" })
end
