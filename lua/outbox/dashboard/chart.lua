--- The geometry of the two charts. Coordinates are integers, which no locale can respell.
local display = require("outbox.display")

local chart = {}

local STEP, HEIGHT = 10, 400 -- a bucket's width, and the plot's height

--- Sums the minutes in buckets. A bucket's backlog is its highest.
---@param history outbox.Interval[]
---@param minutes integer in each
---@return outbox.Interval[]
local function in_buckets(history, minutes)
  local buckets = {}
  for index, minute in ipairs(history) do
    local number = (index - 1) // minutes + 1
    local bucket = buckets[number] or { at = minute.at, delivered = 0, failed = 0, backlog = 0 }
    bucket.delivered = bucket.delivered + minute.delivered
    bucket.failed = bucket.failed + minute.failed
    bucket.backlog = math.max(bucket.backlog, minute.backlog)
    buckets[number] = bucket
  end
  return buckets
end

--- A round number that the largest value fits under, and whose half is whole.
---@param largest integer
---@return integer
local function axis_top(largest)
  local scale = 1
  while true do
    for _, factor in ipairs({ 2, 4, 6, 8, 10 }) do
      if factor * scale >= largest then
        return factor * scale
      end
    end
    scale = scale * 10
  end
end

---@param number integer
---@return string
local function abbreviate(number)
  return (display.count(number):gsub(",000,000$", "M"):gsub("^(%d+),000$", "%1k"))
end

---@param buckets outbox.Interval[]
---@param minutes integer in each
---@param measure fun(bucket: outbox.Interval): integer, string its value, and its description
---@return table frame
---@return fun(value: integer): integer height at least 3 for anything but 0, so that it shows
local function new_frame(buckets, minutes, measure)
  local frame, largest = { width = STEP * #buckets, height = HEIGHT, step = STEP, hints = {} }, 0
  for index, bucket in ipairs(buckets) do
    local value, description = measure(bucket)
    frame.hints[index] = ("%s UTC: %s"):format(os.date("!%H:%M", bucket.at // 1000), description)
    largest = math.max(largest, value)
  end
  local top, span_ms = axis_top(largest), #buckets * minutes * 60000
  frame.y_labels = { abbreviate(top), abbreviate(top // 2), "0" }
  frame.x_labels = { [5] = "now" }
  for quarter = 1, 4 do
    frame.x_labels[quarter] = "−" .. display.span(span_ms * (5 - quarter) // 4)
  end
  return frame,
    function(value)
      return value > 0 and math.max(value * HEIGHT // top, 3) or 0
    end
end

---@param history outbox.Interval[]
---@param minutes integer in each bucket
---@return table
function chart.backlog(history, minutes)
  local buckets, points = in_buckets(history, minutes), {}
  local frame, height_of = new_frame(buckets, minutes, function(bucket)
    return bucket.backlog, display.count(bucket.backlog) .. " pending"
  end)
  for index, bucket in ipairs(buckets) do
    local x = (index - 1) * frame.width // (#buckets - 1)
    points[index] = ("%d,%d"):format(x, HEIGHT - height_of(bucket.backlog))
  end
  local line = "M" .. table.concat(points, " ")
  frame.title, frame.unit = "Backlog", "pending deliveries"
  frame.paths = {
    { class = "area", d = ("%s V%d H0 Z"):format(line, HEIGHT) },
    { class = "line", d = line },
  }
  return frame
end

---@param index integer
---@param bottom integer
---@param height integer
---@return string
local function bar(index, bottom, height)
  local path = "M%d,%d v-%d h%d v%d Z"
  return path:format((index - 1) * STEP + 1, HEIGHT - bottom, height, STEP - 2, height)
end

---@param history outbox.Interval[]
---@param minutes integer in each bucket
---@return table
function chart.throughput(history, minutes)
  local buckets, delivered, failed = in_buckets(history, minutes), {}, {}
  local frame, height_of = new_frame(buckets, minutes, function(bucket)
    local counts = { display.count(bucket.delivered), display.count(bucket.failed) }
    return bucket.delivered + bucket.failed,
      ("%s delivered, %s failed"):format(table.unpack(counts))
  end)
  for index, bucket in ipairs(buckets) do
    delivered[index] = bar(index, 0, height_of(bucket.delivered))
    failed[index] = bar(index, height_of(bucket.delivered), height_of(bucket.failed))
  end
  frame.title = "Throughput"
  frame.unit = minutes == 1 and "attempts a minute" or ("attempts in %d minutes"):format(minutes)
  frame.paths = {
    { class = "delivered", d = table.concat(delivered), legend = "Delivered" },
    { class = "failed", d = table.concat(failed), legend = "Failed" },
  }
  return frame
end

return chart
