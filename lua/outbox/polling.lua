--- Delivering in the background: on the host's event loop, or on a thread.
local check = require("outbox.check")
local core = require("outbox.core")

---@class outbox.Box
---@field _polling? outbox.Polling
---@field _luv? table its handles on a luv loop, until they are closed
local Box = require("outbox.box")

---@class outbox.Polling
---@field stop fun()
---@field served? table<string, string> on a thread: its functions' roles, by subscription

--- A failure must not take the host's loop down, and the next step tries again.
---@param box outbox.Box
local function step(box)
  local stepped, message = box:step()
  if not stepped then
    box:_say("error", "polling failed: " .. message)
  end
end

--- The handles are closed on the loop's next turn, since luv can crash at exit on one that was
--- closed after its last. Until then the descriptor's number must not be given to anything else.
---@param box outbox.Box
---@param handles { watcher: any, timer: any }
local function retire(box, handles)
  if handles.timer:is_closing() then -- the host has closed all of its loop's
    box._luv = nil
    return
  end
  handles.watcher:stop()
  handles.timer:start(0, 0, function()
    handles.watcher:close()
    handles.timer:close()
    box._luv = nil
    return box._closed and box._core:free()
  end)
end

---@param box outbox.Box
---@param uv table the luv module
---@return outbox.Polling
local function poll_on_luv(box, uv)
  local handles = box._luv
    or { watcher = assert(uv.new_poll(box:pollfd())), timer = uv.new_timer() }
  local stopped = false
  local function tick()
    step(box)
    if not stopped then
      handles.timer:start(math.ceil(box:timeout() * 1000), 0, tick)
    end
  end
  handles.watcher:start("r", tick)
  handles.timer:start(0, 0, tick)
  box._luv, box._worker.self_resuming = handles, true
  return {
    stop = function()
      stopped, box._worker.self_resuming = true, nil
      retire(box, handles)
    end,
  }
end

---@param box outbox.Box
---@param controller table cqueues'
---@return outbox.Polling
local function poll_on_cqueues(box, controller)
  local cqueues, stopped = require("cqueues"), false
  local stopping = require("cqueues.condition").new()
  controller:wrap(function()
    while not stopped do
      step(box)
      if not stopped then
        cqueues.poll(box, stopping)
      end
    end
  end)
  return {
    stop = function()
      stopped = true
      stopping:signal()
    end,
  }
end

---@param box outbox.Box
---@param served table<string, string>
---@return string? names of the functions in this Lua state that a thread would never run
local function stranded(box, served)
  local names = {}
  for name, role in pairs(box._worker.roles) do
    if role ~= "none" and role ~= served[name] then
      names[#names + 1] = name
    end
  end
  table.sort(names)
  return names[1] and table.concat(names, ", ")
end

local STRANDED = "start_polling: a thread cannot run the functions registered here for %s: give"
  .. " options.loop, or register them in the module that options.handlers names"

---@param box outbox.Box
---@param about outbox.About
---@param interval_ms integer
---@param handlers? string
---@return string
local function settings_for_thread(box, about, interval_ms, handlers)
  local options = {}
  for name, value in pairs(box._options) do
    options[name] = value
  end
  -- The host may have changed its directory since it opened the box.
  options.log, options.create, options.spool_dir = nil, false, about.spool_dir
  local url = about.file or box._url
  return core.encode({
    url = url,
    options = options,
    interval_ms = interval_ms,
    handlers = handlers,
  })
end

---@param box outbox.Box
---@param interval_ms integer
---@param handlers? string
---@return outbox.Polling?
---@return string? message
---@return outbox.Code? code
local function poll_on_thread(box, interval_ms, handlers)
  local about, message, code = box:about()
  if not about then
    return nil, message, code
  end
  local settings = settings_for_thread(box, about, interval_ms, handlers)
  local poller, answer = box._core:new_poller(package.path, package.cpath, settings)
  if not poller then
    error("start_polling: " .. answer, 0)
  end
  local served = core.decode(answer)
  local names = stranded(box, served)
  if names then
    poller:stop()
    error(STRANDED:format(names), 0)
  end
  local started
  started, message, code = poller:start()
  if not started then
    poller:stop()
    return nil, message, code
  end
  return {
    served = served,
    stop = function()
      poller:stop()
    end,
  }
end

local check_interval = check.duration(1)
local check_options = check.options({
  handlers = check.text,
  loop = function(loop, name)
    local is_object = type(loop) == "table" or type(loop) == "userdata"
    if not (is_object and (loop.new_poll or loop.wrap)) then
      check.refuse(name, "the luv module or a cqueues controller", loop)
    end
    return loop
  end,
})

---@class outbox.PollingOptions
---@field loop? table the luv module, or a cqueues controller
---@field handlers? string a module that returns `function(box)`, for a thread's own Lua state

--- Delivers in the background until `stop_polling` or `close`. Commits wake it, so the interval is
--- only a fallback. While it polls already, this does nothing.
---@param interval_ms? integer 5000 by default
---@param options? outbox.PollingOptions
---@return true? ok
---@return string? message
---@return outbox.Code? code
function Box:start_polling(interval_ms, options)
  interval_ms = check_interval(interval_ms or 5000, "start_polling: interval_ms")
  local given = check_options(options, "start_polling: options")
  if given.loop and given.handlers then
    error("start_polling: give options.loop or options.handlers, not both", 2)
  elseif self._disabled then
    return Box._refusal_when_disabled()
  elseif self._polling then
    return true
  end
  local message, code
  if given.loop then
    self._worker.poll_ms = interval_ms
    self._polling = (given.loop.new_poll and poll_on_luv or poll_on_cqueues)(self, given.loop)
  else
    self._polling, message, code = poll_on_thread(self, interval_ms, given.handlers)
  end
  return self:_returning(self._polling and true, message, code)
end

--- On a thread, it waits for the deliveries that are under way.
function Box:stop_polling()
  local polling = self._polling
  if not polling then
    return
  end
  self._polling, self._worker.poll_ms = nil, nil
  polling.stop()
  if not polling.served then
    self:stop()
  end
  self:_relay_log()
end
