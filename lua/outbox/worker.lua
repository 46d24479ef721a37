--- The ways to deliver: one batch, a loop of our own, or steps in the host's loop.
local check = require("outbox.check")
local handlers = require("outbox.handlers")
local protect = require("outbox.protect")

---@class outbox.Box
local Box = require("outbox.box")

---@class outbox.WorkerState
---@field functions table<string, function> handlers and maps, by subscription
---@field roles table<string, "handler"|"map"|"none">
---@field forks integer the core's count when those were last offered to it
---@field running integer functions that have not returned
---@field started integer functions ever called
---@field parked thread[] runners that have yielded, to be resumed at the next step
---@field self_resuming? boolean handlers that yield arrange their own resumption, as under luv
---@field pollfd? integer once it has been handed out
---@field poll_ms? integer
---@field activity? "run"|"process_batch"
---@field stopping? boolean

local LONGEST_WAIT_MS = 1000
local BUSY_WAIT_MS = 20
local YIELDED_WAIT_MS = 1

--- Says which function of this Lua state, if any, serves a subscription.
---@param name string
---@param role "handler"|"map"|"none"
---@param fn? function
---@return true? ok
---@return string? message
---@return outbox.Code? code
function Box:_offer(name, role, fn)
  local state = self._worker
  if role == "none" and not state.roles[name] then
    return true
  end
  state.functions[name], state.roles[name] = fn, role
  local served = self._polling and self._polling.served
  if served and role ~= "none" and role ~= served[name] then
    self:_say("warn", ("the polling thread cannot run the function registered for %s"):format(name))
  end
  return self._core:offer(name, role)
end

--- A forked child has a new worker, which must be told again what is served here.
---@param box outbox.Box
local function notice_fork(box)
  local state, forks = box._worker, box._core:forks()
  if forks ~= state.forks then
    state.forks = forks
    for name, role in pairs(state.roles) do
      assert(box._core:offer(name, role))
    end
  end
end

--- Marks the box as busy until the value it returns is closed, whatever is raised meanwhile.
---@param box outbox.Box
---@param activity "run"|"process_batch"
---@param finally fun(engine: outbox.core.Box)
---@return table
local function engage(box, activity, finally)
  local state = box._worker
  if state.activity or state.running > 0 then
    error(("%s: the box is delivering already"):format(activity), 0)
  end
  notice_fork(box)
  state.activity, state.stopping = activity, false
  return setmetatable({}, {
    __close = function()
      state.activity = nil
      if not box._closed then
        finally(box._core)
      end
    end,
  })
end

--- Takes the worker's turns on this thread until it holds no lease and has no more to do.
---@param box outbox.Box
---@return true? ok
---@return string? message
---@return outbox.Code? code
local function work_off(box)
  local state = box._worker
  repeat
    repeat
      local more = handlers.run(box)
    until not more or state.parked[1]
    if box._closed then
      break
    end
    local wait_ms = state.parked[1] and YIELDED_WAIT_MS or LONGEST_WAIT_MS
    if state.running > 0 and handlers.controller() then
      wait_ms = 0
      package.loaded.cqueues.sleep(YIELDED_WAIT_MS / 1000)
    end
    local progress, message, code = box:_returning(box._core:advance(wait_ms))
    if not progress then
      return nil, message, code
    end
  until progress == "done"
  return true
end

---@param box outbox.Box
---@param limit integer
---@return true? ok
---@return string? message
---@return outbox.Code? code
local function work_off_batch(box, limit)
  local ok, message, code = box:flush()
  if ok then
    ok, message, code = box._core:begin_batch(limit)
  end
  if not ok then
    return nil, message, code
  end
  return work_off(box)
end

---@class outbox.BatchResult
---@field processed integer
---@field delivered integer
---@field failed integer attempts that failed

local check_limit = check.integer(1)

--- Flushes, then makes up to `limit` due deliveries and waits for them.
---@param limit? integer 50 by default
---@return outbox.BatchResult? result
---@return string? message
---@return outbox.Code? code
function Box:process_batch(limit)
  limit = check_limit(limit or 50, "process_batch: limit")
  local delivered, failed = 0, 0
  local ok, message, code = protect(function()
    local _ <close> = engage(self, "process_batch", function(engine)
      delivered, failed = engine:end_batch()
    end)
    return work_off_batch(self, limit)
  end)
  if not ok then
    return nil, message, code
  end
  return { processed = delivered + failed, delivered = delivered, failed = failed }
end

--- One round of serving. Returns for how long there has been nothing to do, or -1.
---@param box outbox.Box
---@param may_wait boolean for a lock
---@return integer? idle_ms
---@return string? message
---@return outbox.Code? code
local function serve(box, may_wait)
  notice_fork(box)
  local serving, message, code = box._core:serve(box._worker.poll_ms)
  if not serving then
    return nil, message, code
  end
  local idle_ms, started = box._core:attend(may_wait), box._worker.started
  handlers.run(box)
  box:_relay_log()
  return box._worker.started == started and idle_ms or -1
end

---@param box outbox.Box
---@param ms integer
local function await(box, ms)
  ms = box._worker.parked[1] and YIELDED_WAIT_MS or ms
  if handlers.controller() then
    package.loaded.cqueues.poll({ pollfd = box:pollfd(), events = "r" }, ms / 1000)
  else
    box._core:await(ms)
  end
end

---@param box outbox.Box
---@return boolean
local function is_ending(box)
  return box._worker.stopping or box._closed or box._core:is_signalled()
end

--- Serves until it is stopped, or has been idle for that long.
---@param box outbox.Box
---@param idle_exit_ms? integer
---@param chore? fun(): boolean?
---@return true? ok
---@return string? message
---@return outbox.Code? code
local function loop(box, idle_exit_ms, chore)
  local state = box._worker
  local checked_at -- `state.started` when we last made sure that the worker has seen everything
  while true do
    local idle_ms, message, code = serve(box, true)
    local has_chores = chore and idle_ms and not is_ending(box) and chore()
    if not idle_ms or is_ending(box) then
      return idle_ms and true, message, code
    elseif has_chores then
      await(box, 0)
    elseif not idle_exit_ms or idle_ms < idle_exit_ms then
      local left_ms = idle_exit_ms and (idle_ms < 0 and BUSY_WAIT_MS or idle_exit_ms - idle_ms)
      await(box, math.min(left_ms or LONGEST_WAIT_MS, LONGEST_WAIT_MS))
    elseif checked_at == state.started then
      return true
    else
      box:flush() -- if that fails, its events are safe in the spool
      box._core:reconsider()
      checked_at = state.started
    end
    if is_ending(box) then
      return true
    end
  end
end

---@class outbox.RunOptions
---@field idle_exit_ms? integer return after that long with nothing to do
---@field stop_on_signal? boolean SIGTERM or SIGINT acts as `stop`, and a second ends the process
---@field chore? fun(): boolean? called between rounds, at least once a second; true if it has more

local check_run_options = check.options({
  idle_exit_ms = check.duration(0),
  stop_on_signal = check.boolean,
  chore = check.callable,
})

--- The worker loop. It outlasts the store's outages, and holds no lease when it returns.
---@param options? outbox.RunOptions
---@return true? ok
---@return string? message
---@return outbox.Code? code
function Box:run(options)
  local given = check_run_options(options, "run: options")
  if self._disabled then
    return Box._refusal_when_disabled()
  end
  return protect(function()
    local _ <close> = given.stop_on_signal and self._core:heed_signals()
    local _ <close> = engage(self, "run", function(engine)
      engine:stop()
    end)
    local ok, message, code = loop(self, given.idle_exit_ms, given.chore)
    if not ok or self._closed then
      return ok, message, code
    end
    self._core:stop()
    return work_off(self)
  end)
end

--- Ends `run`, or the serving that `step` began. What is being delivered is finished first.
function Box:stop()
  self._worker.stopping = true
  self._core:stop()
  if self._worker.activity == "run" then
    self._core:ring()
  end
end

--- A descriptor that is readable when `step` has something to do.
---@return integer
function Box:pollfd()
  self._worker.pollfd = assert(self._core:pollfd())
  return self._worker.pollfd
end

--- cqueues must be told before a descriptor that it has seen is closed.
function Box:_withdraw_pollfd()
  local cqueues = package.loaded.cqueues
  if cqueues and self._worker.pollfd then
    cqueues.cancel(self._worker.pollfd)
  end
end

---@return "r"
function Box:events() -- luacheck: no unused args
  return "r"
end

--- The longest that the host's loop should wait before the next `step`, in seconds.
---@return number
function Box:timeout()
  if not self._disabled and not self._core:is_serving() then
    return 0
  end
  return (self._worker.parked[1] and YIELDED_WAIT_MS or LONGEST_WAIT_MS) / 1000
end

--- Calls the handlers whose deliveries are ready, for a few milliseconds at most, and waits for
--- nothing. From the first step on, the box serves until it is stopped or closed.
---@return integer? count how many it called
---@return string? message
---@return outbox.Code? code
function Box:step()
  local state = self._worker
  if self._disabled or state.activity then
    return 0
  end
  local started = state.started
  local served, message, code = serve(self, false)
  return served and state.started - started, message, code
end
