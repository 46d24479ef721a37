--- The ways in which a command ends.
local exit = {
  OK = 0,
  FAILED = 1,
  USAGE = 2,
  NOT_FOUND = 3,
  BAD_INPUT = 4,
  UNHEALTHY = 5,
  INTERRUPTED = 130,
}

---@class outbox.cli.Ending
---@field status integer
---@field message string

--- Ends the command, and closes what it has open.
---@param status integer
---@param message string a format, if more follows
---@param ... any
function exit.with(status, message, ...)
  error({ status = status, message = ... and message:format(...) or message })
end

local STATUS_OF_CODE = { not_found = exit.NOT_FOUND, invalid = exit.USAGE }

--- The first result of a call on a box, unless the call failed.
---@generic T
---@param result T?
---@param message? string
---@param code? outbox.Code
---@return T
function exit.unless(result, message, code)
  if result == nil and message then
    exit.with(STATUS_OF_CODE[code] or exit.FAILED, message)
  end
  return result
end

return exit
