--- A transactional outbox: events that survive any crash, delivered at least once and in order.
local check = require("outbox.check")
local core = require("outbox.core")
local retry = require("outbox.retry")

-- Each of these adds its methods to the class of boxes.
require("outbox.about")
require("outbox.events")
require("outbox.history")
require("outbox.host")
require("outbox.mend")
require("outbox.metrics")
require("outbox.polling")
require("outbox.stats")
require("outbox.subscriptions")
require("outbox.topics")
require("outbox.webhook")
require("outbox.worker")

--- Why a call failed at run time. It is the third result, after nil and a message.
---@alias outbox.Code
---| "busy" a lock was not free in time
---| "unavailable" the store cannot be reached
---| "full" no room on the disk or in the spool
---| "io" anything else that the system or the store refused
---| "format" stored data that this release cannot read
---| "memory"
---| "invalid"
---| "not_found"
---| "conflict"
---| "not_installed" the store's rock is missing
---| "disabled" DISABLE_OUTBOX is true

local outbox = {
  _VERSION = "outbox dev",
  open = require("outbox.open"),
  null = core.null,
  json = core.json,
  encode = core.encode,
  decode_envelope = core.decode_envelope,
  permanent = retry.permanent,
  retry_after = retry.after,
  verify = require("outbox.signature").verify,
}

--- Marks a table as an array, which matters when it is empty.
---@generic T: table
---@param items? T
---@return T
function outbox.array(items)
  items = items == nil and {} or check.table(items, "array: items")
  return setmetatable(items, core.array_metatable)
end

--- Reads JSON by the rules for payloads, or raises.
---@param text string
---@return any
function outbox.decode(text)
  core.json(text)
  return core.decode(text)
end

--- Builds the dashboard. It is loaded only now, since only it needs the template library.
---@param box outbox.Box
---@param options outbox.DashboardOptions
---@return fun(request: outbox.Request): outbox.Response
function outbox.dashboard(box, options)
  return require("outbox.dashboard")(box, options)
end

local check_attempts = check.integer(0)

--- The default wait after that many failed attempts: 0, 1000, 2000, 4000, ... 300000.
---@param attempts integer
---@return integer
function outbox.backoff_ms(attempts)
  return core.backoff_ms(check_attempts(attempts, "backoff_ms: attempts"))
end

return outbox
