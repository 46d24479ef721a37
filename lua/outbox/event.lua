--- The metatable of events, which decodes a payload when it is first used.
local decode = require("outbox.core").decode

---@class outbox.Event
---@field id string
---@field type string
---@field aggregate_type string
---@field aggregate_id string
---@field tenant string
---@field created_at integer
---@field attempt integer 1 for the first
---@field json string the payload's text
---@field payload any

local Event = { __name = "outbox.Event" }

---@param event outbox.Event
---@param key any
function Event.__index(event, key)
  if key == "payload" then
    local payload = decode(event.json)
    event.payload = payload
    return payload
  end
end

return Event
