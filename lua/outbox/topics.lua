--- Notices within one Lua state. Unlike events, they are neither stored nor retried.
local check = require("outbox.check")

---@class outbox.Box
---@field _listeners? table<string, { fn: function }[]> each list is replaced, and never changed
local Box = require("outbox.box")

---@param listeners table[]
---@param unwanted? table
---@return table[]
local function without(listeners, unwanted)
  local rest = {}
  for _, listener in ipairs(listeners) do
    rest[#rest + 1] = listener ~= unwanted and listener or nil
  end
  return rest
end

--- Calls `fn` with whatever is published on the topic.
---@param topic string
---@param fn function
---@return fun() unlisten
function Box:listen(topic, fn)
  check.text(topic, "listen: topic")
  local listener, topics = { fn = check.callable(fn, "listen: fn") }, self._listeners or {}
  self._listeners, topics[topic] = topics, without(topics[topic] or {})
  table.insert(topics[topic], listener)
  return function()
    topics[topic] = without(topics[topic], listener)
  end
end

--- Calls the topic's listeners in the order that they came. One that raises is logged, and keeps
--- neither the others nor the caller from going on.
---@param topic string
---@param ... any
function Box:publish(topic, ...)
  local listeners = self._listeners and self._listeners[topic]
  if not listeners then
    return
  end
  for _, listener in ipairs(listeners) do
    local returned, problem = pcall(listener.fn, ...)
    if not returned then
      self:_say("error", ("a listener of %s failed: %s"):format(topic, problem))
    end
  end
end
