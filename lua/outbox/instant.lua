--- Instants: epoch milliseconds, or ISO 8601 text.
local check = require("outbox.check")

local instant = {}

---@alias outbox.Instant integer|string

-- As milliseconds these would lie between 1970 and 1973, long before any event.
local FIRST_SECONDS, LAST_SECONDS = 1e8, 1e11
local LATEST = 1 << 52
local DAY_MS = 86400000
local DAYS_BEFORE_MONTH = { 0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365 }

---@param year integer
---@return integer
local function leap_days_before(year)
  return (year - 1) // 4 - (year - 1) // 100 + (year - 1) // 400
end

---@param year integer
---@param month integer from 1 to 13
---@return integer days since the epoch
local function first_of_month(year, month)
  local leap_days = leap_days_before(month > 2 and year + 1 or year) - leap_days_before(1970)
  return (year - 1970) * 365 + leap_days + DAYS_BEFORE_MONTH[month]
end

---@param digits string
---@return integer
local function number(digits)
  return math.tointeger(tonumber(digits)) or 0
end

---@param zone string
---@return integer? ms ahead of UTC
local function read_zone(zone)
  if zone == "" or zone:upper() == "Z" then
    return 0
  end
  local sign, hours, minutes = (#zone == 3 and zone .. "00" or zone):match("^([+-])(%d%d):?(%d%d)$")
  if sign and number(hours) < 24 and number(minutes) < 60 then
    return number(sign .. "1") * (number(hours) * 60 + number(minutes)) * 60000
  end
end

---@param time string what follows the date
---@return integer? ms since that day began in UTC
local function read_time(time)
  if time == "" then
    return 0
  end
  local hour, minute, rest = time:match("^[Tt ](%d%d):(%d%d)(.*)$")
  if not hour then
    return nil
  end
  local second, fraction, zone = rest:match("^:(%d%d)[.,](%d+)(.*)$")
  if not second then
    second, zone = rest:match("^:(%d%d)(.*)$")
  end
  local offset, seconds = read_zone(zone or rest), number(second or "0")
  if offset and number(hour) < 24 and number(minute) < 60 and seconds <= 60 then
    seconds = (number(hour) * 60 + number(minute)) * 60 + seconds
    return seconds * 1000 + number(((fraction or "") .. "000"):sub(1, 3)) - offset
  end
end

--- Reads a date, with or without a time. Without a zone, it is UTC.
---@param text string
---@return integer? epoch_ms
function instant.parse(text)
  local year_digits, month_digits, day, time = text:match("^(%d%d%d%d)%-(%d%d)%-(%d%d)(.*)$")
  local time_ms = time and read_time(time)
  if not time_ms then
    return nil
  end
  local year, month = number(year_digits), number(month_digits)
  if month < 1 or month > 12 or number(day) < 1 then
    return nil
  end
  local days = first_of_month(year, month) + number(day) - 1
  return days < first_of_month(year, month + 1) and days * DAY_MS + time_ms or nil
end

---@param epoch_ms integer
---@return string
function instant.format(epoch_ms)
  return ("%s.%03dZ"):format(os.date("!%Y-%m-%dT%H:%M:%S", epoch_ms // 1000), epoch_ms % 1000)
end

---@type outbox.Check
function instant.check(value, name)
  if type(value) == "number" and value >= FIRST_SECONDS and value < LAST_SECONDS then
    error(("%s is %s, which looks like epoch seconds: give milliseconds"):format(name, value), 0)
  end
  if type(value) == "number" and value >= 0 then
    return math.floor(math.min(value, LATEST))
  end
  return type(value) == "string" and instant.parse(value)
    or check.refuse(name, 'epoch milliseconds or ISO 8601 text like "2027-01-31T12:00:00Z"', value)
end

return instant
