--- What a polling thread runs, in a Lua state and with a box of its own.
local outbox = require("outbox")

---@class outbox.PollerSettings
---@field url string
---@field options outbox.Options
---@field interval_ms integer
---@field handlers? string

---@param text string an outbox.PollerSettings in JSON
---@param await_work fun(descriptor: integer, seconds: number): boolean false once it should stop
---@param say fun(level: string, message: string, subscription?: string, id?: string)
---@return string served the names of the functions registered, as the keys of a JSON object
---@return function run
return function(text, await_work, say)
  ---@type outbox.PollerSettings
  local settings = outbox.decode(text)
  function settings.options.log(level, message, fields)
    say(level, message, fields.subscription, fields.id)
  end
  local box, message = outbox.open(settings.url, settings.options)
  if not box then
    error(message, 0)
  elseif settings.handlers then
    local register = require(settings.handlers)
    if type(register) ~= "function" then
      error(("the module %s must return function(box)"):format(settings.handlers), 0)
    end
    register(box)
  end
  box._worker.poll_ms = settings.interval_ms

  return outbox.encode(box._worker.roles),
    function()
      local _ <close> = box
      repeat
        assert(box:step())
      until box._closed or not await_work(box:pollfd(), box:timeout())
    end
end
