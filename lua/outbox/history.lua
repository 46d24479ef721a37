--- Throughput and backlog over time.

---@class outbox.Box
local Box = require("outbox.box")

--- The `history` of `stats`, alone.
---@param options? { minutes?: integer, subscription?: string }
---@return outbox.Interval[]? intervals
---@return string? message
---@return outbox.Code? code
function Box:history(options)
  local stats, message, code = self:stats({ history = options or {} })
  return stats and stats.history, message, code
end
