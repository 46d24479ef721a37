--- The `retry` option, and the messages by which a handler changes what follows its failure.
local check = require("outbox.check")

local retry = {}

---@class outbox.RetryPolicy
---@field attempts? integer in all; by default 5, or one more than `schedule_ms` has waits
---@field base_ms? integer the first wait, which then doubles
---@field cap_ms? integer the longest wait
---@field jitter? number|boolean each wait is shortened by up to this fraction; true means 0.5
---@field schedule_ms? integer[] the waits themselves; the last one repeats

---@type outbox.Check
local function check_jitter(value, name)
  if type(value) == "boolean" then
    return value and 0.5 or 0.0
  end
  if type(value) ~= "number" or not (value >= 0 and value <= 1) then
    check.refuse(name, "a fraction from 0 to 1", value)
  end
  return value + 0.0
end

local check_fields = check.options({
  attempts = check.integer(1),
  base_ms = check.duration(0),
  cap_ms = check.duration(0),
  jitter = check_jitter,
  schedule_ms = check.list(check.duration(0)),
})

local SECOND, MINUTE, HOUR = 1000, 60 * 1000, 3600 * 1000

---@alias outbox.RetryPreset "standard_webhooks" ten attempts over three days

---@type table<outbox.RetryPreset, outbox.RetryPolicy>
local PRESETS = {
  standard_webhooks = {
    schedule_ms = {
      5 * SECOND,
      5 * MINUTE,
      30 * MINUTE,
      2 * HOUR,
      5 * HOUR,
      10 * HOUR,
      14 * HOUR,
      20 * HOUR,
      24 * HOUR,
    },
    cap_ms = 24 * HOUR,
  },
}

---@type outbox.Check
function retry.check(value, name)
  if type(value) == "string" then
    value = PRESETS[value] or check.refuse(name, 'a table or "standard_webhooks"', value)
  end
  local policy = check_fields(value, name)
  if policy.schedule_ms then
    policy.attempts = policy.attempts or #policy.schedule_ms + 1
  end
  return policy
end

--- Why an attempt failed, as the core records it.
---@class outbox.Failure
---@field message string
---@field traceback? string
---@field permanent? boolean
---@field wait_ms? integer
local Failure = { __name = "outbox.Failure" }

---@param failure outbox.Failure
function Failure.__tostring(failure)
  return failure.message
end

--- As a handler's error or message: the delivery is dead at once.
---@param message? any
---@return outbox.Failure
function retry.permanent(message)
  local failure = { message = tostring(message or "permanent failure"), permanent = true }
  return setmetatable(failure, Failure)
end

--- As a handler's error or message: the next attempt, if one is left, comes after `ms`.
---@param ms integer
---@param message? any
---@return outbox.Failure
function retry.after(ms, message)
  local wait_ms = check.duration(0)(ms, "retry_after: ms")
  return setmetatable(
    { message = tostring(message or "asked to wait"), wait_ms = wait_ms },
    Failure
  )
end

---@param value any
---@return boolean
function retry.is_failure(value)
  return getmetatable(value) == Failure
end

--- Whatever a handler raised or returned as its reason.
---@param reason any
---@return outbox.Failure
function retry.failure_from(reason)
  if retry.is_failure(reason) then
    return { message = reason.message, permanent = reason.permanent, wait_ms = reason.wait_ms }
  end
  if type(reason) == "table" and not getmetatable(reason) and type(reason.message) == "string" then
    return { message = reason.message }
  end
  local printable, text = pcall(tostring, reason)
  return { message = printable and text or "an error that cannot be shown" }
end

return retry
