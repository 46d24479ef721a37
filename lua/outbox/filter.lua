--- Which events a call is about.
local check = require("outbox.check")
local instant = require("outbox.instant")

---@class outbox.Filter
---@field id? string
---@field subscription? string
---@field tenant? string
---@field type? string a pattern
---@field aggregate_type? string
---@field aggregate_id? string|integer
---@field since? outbox.Instant created then or later
---@field before? outbox.Instant

local filter = {}

filter.FIELDS =
  { "id", "subscription", "type", "tenant", "aggregate_type", "aggregate_id", "since", "before" }

filter.STATUSES = { "pending", "retrying", "dead", "failed", "delivered" }

--- Ids are stored in lower case. Any other text is simply the id of no event.
---@type outbox.Check
function filter.check_id(value, name)
  return check.name(value, name):lower()
end

--- A check for a filter, with these fields besides.
---@param extra? table<string, outbox.Check>
---@return outbox.Check
function filter.checker(extra)
  local fields = extra or {}
  fields.id = filter.check_id
  fields.subscription = check.name
  fields.tenant = check.name
  fields.type = check.pattern
  fields.aggregate_type = check.name
  fields.since = instant.check
  fields.before = instant.check
  function fields.aggregate_id(value, name)
    return math.type(value) == "integer" and tostring(value) or check.name(value, name)
  end
  return check.options(fields)
end

return filter
