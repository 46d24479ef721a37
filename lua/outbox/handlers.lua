--- Calling handlers and maps for the deliveries that the core has loaded.
---
--- They run in a coroutine, the runner. When one yields, it keeps that runner, and a new one goes
--- on with the other subscriptions.
local Event = require("outbox.event")
local core = require("outbox.core")
local retry = require("outbox.retry")

local handlers = {}

--- The longest that one round of calls keeps the host's loop, unless a handler itself does.
local SLICE_MS = 10

local steady_ms = core.steady_ms

---@param reason any
---@return outbox.Failure
local function traced(reason)
  local failure = retry.failure_from(reason)
  failure.traceback = debug.traceback(nil, 2)
  return failure
end

---@param returned boolean
---@param result any
---@param reason any
---@return outbox.Failure?
local function failure_of(returned, result, reason)
  if not returned then
    -- Without memory or stack, Lua does not call the message handler.
    return type(result) == "table" and result or retry.failure_from(result)
  elseif result == false or (result == nil and reason ~= nil) then
    return retry.failure_from(reason or "the handler returned false")
  elseif retry.is_failure(result) then
    return result
  end
end

---@param map function
---@param event outbox.Event
---@return string|false|nil json
---@return any reason
local function apply_map(map, event)
  local data, reason = map(event)
  if retry.is_failure(data) then
    return nil, data
  end
  return data and core.encode(data, "the map's result"), reason
end

---@param box outbox.Box
---@return boolean unfinished
local function run_slice(box)
  local engine, state = box._core, box._worker
  local functions, deadline = state.functions, steady_ms() + SLICE_MS
  repeat
    local ticket, name, event, is_map = engine:take(Event)
    if not ticket then
      return false
    end
    state.running, state.started = state.running + 1, state.started + 1
    local returned, result, reason
    if is_map then
      returned, result, reason = xpcall(apply_map, traced, functions[name], event)
    else
      returned, result, reason = xpcall(functions[name], traced, event)
    end
    state.running = state.running - 1
    if box._closed then
      return false
    elseif is_map and returned and result then
      engine:forward(ticket, result)
    elseif returned and (result == true or (result == nil and reason == nil)) then
      engine:finish(ticket)
    else
      engine:finish(ticket, failure_of(returned, result, reason))
    end
  until steady_ms() >= deadline
  engine:ring()
  return true
end

--- Whether it has yielded again, and with what.
---@param runner thread
---@param resumed boolean
---@param ... any
---@return boolean
---@return any ...
local function settle(runner, resumed, ...)
  if not resumed then
    error(..., 0)
  end
  return coroutine.status(runner) == "suspended", ...
end

--- Passes each yield of `runner` on to whoever runs the calling coroutine, until it is done.
---@param runner thread
---@param suspended boolean
---@param ... any
local function follow(runner, suspended, ...)
  if suspended then
    return follow(runner, settle(runner, coroutine.resume(runner, coroutine.yield(...))))
  end
end

--- The cqueues controller that is running this code, if any.
---@return table?
function handlers.controller()
  local cqueues = package.loaded.cqueues
  return cqueues and (cqueues.running())
end

--- Finds someone to resume a runner that has yielded.
---@param box outbox.Box
---@param runner thread
---@param suspended boolean
---@param ... any
---@return boolean unfinished
local function place(box, runner, suspended, ...)
  if not suspended then
    return ...
  end
  local controller = handlers.controller()
  if controller then
    controller:wrap(follow, runner, true, ...)
  elseif not box._worker.self_resuming then
    table.insert(box._worker.parked, runner)
  end
  return true
end

--- Makes deliveries for one slice of time. Returns whether there may be more at once.
---
--- In a coroutine that is not cqueues', handlers run on that very coroutine, so that its own
--- scheduler sees their yields.
---@param box outbox.Box
---@return boolean
function handlers.run(box)
  local state = box._worker
  local parked = state.parked
  if parked[1] then
    state.parked = {}
    for _, runner in ipairs(parked) do
      if coroutine.status(runner) == "suspended" then
        place(box, runner, settle(runner, coroutine.resume(runner)))
      end
    end
  end
  if box._closed then
    return false
  elseif coroutine.isyieldable() and not handlers.controller() then
    return run_slice(box)
  end
  local runner = coroutine.create(run_slice)
  return place(box, runner, settle(runner, coroutine.resume(runner, box)))
end

return handlers
