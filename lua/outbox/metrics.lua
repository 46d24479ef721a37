--- The store's counts in Prometheus's text format. They are the same from whichever box.

---@class outbox.Box
local Box = require("outbox.box")

---@param at? integer
---@param now integer
---@return number seconds
local function age(at, now)
  return math.max(now - (at or now), 0) / 1000
end

--- Each is a name, a help text, and a field of the stats or a function of them and the time.
---@alias outbox.Metric { [1]: string, [2]: string, [3]: string|fun(of: table, now: integer): any }

---@type outbox.Metric[]
local OF_THE_STORE = {
  { "emitted_events_total", "Events ever stored.", "emitted" },
  { "pending_events", "Events that some subscription has yet to finish.", "pending" },
  { "buffered_events", "Pending events that are still in spools on this machine.", "buffered" },
  { "intake_events", "Pending events that are still in the intake table.", "intake" },
  { "delivered_events", "Delivered events that are retained.", "delivered" },
  { "failed_events", "Finished events that some subscription gave up on.", "failed" },
  {
    "oldest_pending_age_seconds",
    "Age of the oldest pending event, or 0.",
    function(stats, now)
      return age(stats.oldest_pending_at, now)
    end,
  },
}

---@type outbox.Metric[]
local OF_A_SUBSCRIPTION = {
  { "delivered_total", "Deliveries that succeeded.", "delivered" },
  { "failed_attempts_total", "Attempts that failed.", "failed_attempts" },
  { "pending_deliveries", "Its backlog.", "pending" },
  { "waiting_deliveries", "Pending deliveries that wait for a retry or a delay.", "retrying" },
  { "dead_letters", "Deliveries that it gave up on.", "failed" },
  { "workers", "Workers that hold a lease on it.", "workers" },
  { "paused", "1 if it is paused.", "paused" },
  { "served", "1 if a worker that can serve it has been seen lately.", "served" },
  {
    "stalled",
    "1 if its receiver is down, gone or may not be reached.",
    function(entry)
      return entry.note ~= nil
    end,
  },
  {
    "oldest_pending_age_seconds",
    "Age of its oldest pending event, or 0.",
    function(entry, now)
      return age(entry.oldest_pending_at, now)
    end,
  },
  {
    "last_served_timestamp_seconds",
    "When a worker that can serve it was last seen, or 0.",
    function(entry)
      return (entry.served_at or 0) // 1000
    end,
  },
}

local LABEL_ESCAPES = { ["\\"] = "\\\\", ['"'] = '\\"', ["\n"] = "\\n" }

--- Numbers are written as JSON's are, since `tostring` would follow the host's locale.
local encode = require("outbox.core").encode

---@param lines string[]
---@param prefix string
---@param metric outbox.Metric
---@param subjects table[] the stats, or subscriptions
---@param now integer
local function add_family(lines, prefix, metric, subjects, now)
  local name, source = prefix .. metric[1], metric[3]
  local kind = name:find("_total$") and "counter" or "gauge"
  lines[#lines + 1] = ("# HELP %s %s\n# TYPE %s %s\n"):format(name, metric[2], name, kind)
  for _, subject in ipairs(subjects) do
    local value = type(source) == "function" and source(subject, now) or subject[source]
    local number = value == true and 1 or value or 0
    local label = subject.name and subject.name:gsub('[\\"\n]', LABEL_ESCAPES)
    local labels = label and ('{subscription="%s"}'):format(label) or ""
    lines[#lines + 1] = ("%s%s %s\n"):format(name, labels, encode(number))
  end
end

--- To be served as `text/plain; version=0.0.4`.
---@return string? text
---@return string? message
---@return outbox.Code? code
function Box:metrics()
  local stats, message, code = self:stats()
  if not stats then
    return nil, message, code
  end
  local lines = {}
  for _, metric in ipairs(OF_THE_STORE) do
    add_family(lines, "outbox_", metric, { stats }, stats.now)
  end
  for _, metric in ipairs(OF_A_SUBSCRIPTION) do
    add_family(lines, "outbox_subscription_", metric, stats.subscriptions, stats.now)
  end
  return table.concat(lines)
end
