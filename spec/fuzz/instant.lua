local instant = require("outbox.instant")

local DAY_MS = 86400000

-- The C library's calendar is the judge of ours.
return function(input)
  local epoch_ms = instant.parse(input)
  local accepted, result = pcall(instant.check, input, "since")
  assert(accepted == (epoch_ms ~= nil), result)
  if not epoch_ms then
    return assert(result:find("^since must be [ -~]*$"), result)
  end
  assert(math.type(epoch_ms) == "integer")
  local midnight = assert(instant.parse(input:sub(1, 10)))
  local date = os.date("!*t", midnight // 1000)
  assert(("%04d-%02d-%02d"):format(date.year, date.month, date.day) == input:sub(1, 10), input)
  assert(midnight % DAY_MS == 0 and epoch_ms - midnight > -DAY_MS, input)
  assert(epoch_ms - midnight < 2 * DAY_MS, input)
  if date.year > 1000 and date.year < 9999 then
    assert(instant.parse(instant.format(epoch_ms)) == epoch_ms, input)
  end
end
