--- The overview, of the store or of one subscription. `outbox report` prints the same page.
local chart = require("outbox.dashboard.chart")
local display = require("outbox.display")
local templates = require("outbox.dashboard.html").templates

local overview = {}

local LATEST_FAILURES = 8
local RANGES = {
  ["1h"] = { minutes = 60, bucket = 1 },
  ["6h"] = { minutes = 360, bucket = 5 },
  ["24h"] = { minutes = 1440, bucket = 15 },
}

---@class outbox.FailureRow a delivery that has failed and is not finished
---@field id string
---@field type string
---@field aggregate string
---@field subscription string
---@field status "dead"|"retrying"
---@field attempts integer
---@field error string
---@field failed_at integer

--- Appends a row for each of the events' deliveries that has that status.
---@param rows outbox.FailureRow[]
---@param events outbox.StoredEvent[]
---@param status "dead"|"retrying"
---@param subscription? string
---@return outbox.FailureRow[] rows
function overview.add_failures(rows, events, status, subscription)
  for _, event in ipairs(events) do
    for _, delivery in ipairs(event.deliveries) do
      local last = delivery.history[#delivery.history]
      local is_wanted = not subscription or delivery.subscription == subscription
      if is_wanted and display.failure(delivery) == status then
        rows[#rows + 1] = {
          id = event.id,
          type = event.type,
          aggregate = event.aggregate_type .. "/" .. event.aggregate_id,
          subscription = delivery.subscription,
          status = status,
          attempts = delivery.attempts,
          error = delivery.last_error or "",
          failed_at = last and last.failed_at or event.updated_at,
        }
      end
    end
  end
  return rows
end

---@param box outbox.Box
---@param subscription? string
---@return outbox.FailureRow[]?, string?, outbox.Code?
local function latest_failures(box, subscription)
  local rows = {}
  for _, status in ipairs({ "dead", "retrying" }) do
    local page, message, code =
      box:list({ status = status, subscription = subscription, limit = LATEST_FAILURES })
    if not page then
      return nil, message, code
    end
    overview.add_failures(rows, page.events, status, subscription)
  end
  table.sort(rows, function(a, b)
    return a.failed_at > b.failed_at or (a.failed_at == b.failed_at and a.id > b.id)
  end)
  return table.move(rows, 1, LATEST_FAILURES, 1, {})
end

---@class outbox.Overview
---@field stats outbox.Stats
---@field history outbox.Interval[]
---@field failures outbox.FailureRow[]
---@field range "1h"|"6h"|"24h"
---@field subscription? string

---@param box outbox.Box
---@param range? string
---@param subscription? string
---@return outbox.Overview?, string?, outbox.Code?
function overview.gather(box, range, subscription)
  range = RANGES[range] and range or "1h"
  local stats, message, code =
    box:stats({ history = { minutes = RANGES[range].minutes, subscription = subscription } })
  if not stats then
    return nil, message, code
  end
  local facts = { stats = stats, range = range, subscription = subscription }
  facts.history, stats.history = stats.history, nil
  facts.failures, message, code = latest_failures(box, subscription)
  return facts.failures and facts, message, code
end

---@param facts outbox.Overview
---@param entries outbox.SubscriptionStats[]
---@return table[]
local function tiles_of(facts, entries)
  local rate, dead, waiting, delivered, failed = 0, 0, 0, 0, 0
  for _, entry in ipairs(entries) do
    rate, dead, waiting = rate + entry.rate, dead + entry.failed, waiting + entry.retrying
  end
  for _, minute in ipairs(facts.history) do
    delivered, failed = delivered + minute.delivered, failed + minute.failed
  end
  local whole = facts.subscription and entries[1] or facts.stats
  local oldest = whole.oldest_pending_at
  return {
    {
      label = "Pending events",
      value = display.count(whole.pending),
      note = waiting > 0 and display.count(waiting) .. " waiting for a retry or a delay"
        or "none is waiting for a retry",
    },
    {
      label = "Oldest pending",
      value = oldest and display.span(facts.stats.now - oldest) or "–",
      note = oldest and "since " .. display.time(oldest) or "nothing is waiting",
    },
    {
      label = "Delivering",
      value = display.rate(rate),
      note = ("%s in the last %s"):format(display.count(delivered), facts.range),
    },
    {
      label = "Dead letters",
      value = display.count(dead),
      note = ("%s in the last %s"):format(display.counted(failed, "failed attempt"), facts.range),
      is_bad = dead > 0,
    },
  }
end

---@param facts outbox.Overview
---@param visit? outbox.Visit none for a static page, which has no links or buttons
---@return outbox.Markup
function overview.render(facts, visit)
  local entries, bucket = {}, RANGES[facts.range].bucket
  for _, entry in ipairs(facts.stats.subscriptions) do
    entries[#entries + 1] = (facts.subscription or entry.name) == entry.name and entry or nil
  end
  return templates.overview({
    visit = visit,
    facts = facts,
    now = facts.stats.now,
    entries = entries,
    tiles = tiles_of(facts, entries),
    charts = { chart.backlog(facts.history, bucket), chart.throughput(facts.history, bucket) },
  })
end

---@param facts outbox.Overview
---@param title? string
---@return string html
function overview.report(facts, title)
  local page = { title = title or "Outbox", heading = "Report", content = overview.render(facts) }
  return templates.layout(page).source
end

return overview
