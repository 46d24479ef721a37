--- Throughput and backlog over time.
local check = require("outbox.check")

---@class outbox.Box
local Box = require("outbox.box")

---@class outbox.Interval one minute
---@field at integer when it began
---@field delivered integer
---@field failed integer attempts
---@field backlog integer pending deliveries, at its end

local check_options = check.options({
  minutes = check.integer(1, 24 * 60),
  subscription = check.name,
})

--- The last 60 minutes, or as many as asked for, the oldest first. The last one is not over yet.
---@param options? { minutes?: integer, subscription?: string }
---@return outbox.Interval[]? intervals
---@return string? message
---@return outbox.Code? code
function Box:history(options)
  local given = check_options(options, "history: options")
  return self._core:history(given.minutes or 60, given.subscription)
end
