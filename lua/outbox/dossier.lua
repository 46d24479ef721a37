--- Makes events with their status and deliveries out of the rows that a search returns.
local Event = require("outbox.event")

---@class outbox.Attempt a failed one
---@field number integer
---@field failed_at integer
---@field duration_ms integer
---@field error string
---@field http_status? integer
---@field detail? string the traceback, or the start of the reply

---@class outbox.Delivery
---@field subscription string
---@field status "pending"|"delivered"|"failed"|"discarded"
---@field attempts integer failed ones
---@field last_error? string
---@field next_attempt_at? integer while it waits for a retry or a delay
---@field held? boolean behind an earlier event of its aggregate
---@field delivered_at? integer
---@field history outbox.Attempt[]

---@class outbox.StoredEvent: outbox.Event
---@field position integer its place in the log
---@field status "pending"|"delivered"|"failed"
---@field attempts integer failed ones, of the subscription that has the most
---@field last_error? string
---@field updated_at integer
---@field delivered_at? integer
---@field deliveries outbox.Delivery[] by subscription's name

local WAITING, HELD, DEAD = 1, 2, 3
local BLOCK_SHIFT, BLOCK_MASK, LANE_SHIFT = 6, 63, 8

---@param rows table[]
---@param field string
---@return table<integer, table[]>
local function group(rows, field)
  local groups = {}
  for _, row in ipairs(rows) do
    local members = groups[row[field]] or {}
    groups[row[field]], members[#members + 1] = members, row
  end
  return groups
end

---@param a { serial: integer, subscription: integer }
---@param b { serial: integer, subscription: integer }
local function earlier(a, b)
  return a.serial < b.serial or (a.serial == b.serial and a.subscription < b.subscription)
end

---@param row table
---@return outbox.StoredEvent
local function new_event(row)
  return setmetatable({
    id = row.id,
    type = row.type,
    aggregate_type = row.aggregate_type,
    aggregate_id = row.aggregate_id,
    tenant = row.tenant,
    created_at = row.created_at,
    json = row.payload,
    position = row.position,
    attempts = 0,
    updated_at = row.created_at,
    deliveries = {},
  }, Event)
end

--- Later rows overrule earlier ones: a replayed event has a receipt, and is pending again.
---@param event outbox.StoredEvent
---@param rows table<string, table<integer, table[]>>
---@param found outbox.core.Dossier
---@return table<integer, outbox.Delivery> by subscription's id
local function gather_deliveries(event, rows, found)
  local deliveries, none = {}, {}
  local block, bit = event.position >> BLOCK_SHIFT, 1 << (event.position & BLOCK_MASK)
  local function delivery(id, status)
    local entry = deliveries[id] or { attempts = 0, history = {} }
    deliveries[id], entry.status, entry.delivered_at = entry, status, nil
    return entry
  end

  for _, row in ipairs(rows.attempts[event.position] or none) do
    local entry = delivery(row.subscription, "discarded")
    entry.attempts, entry.last_error = math.max(entry.attempts, row.number), row.error
    event.attempts, event.last_error = math.max(event.attempts, row.number), row.error
    event.updated_at = math.max(event.updated_at, row.failed_at)
    table.insert(entry.history, {
      number = row.number,
      failed_at = row.failed_at,
      duration_ms = row.duration_ms,
      error = row.error,
      http_status = row.http_status ~= 0 and row.http_status or nil,
      detail = row.detail ~= "" and row.detail or nil,
    })
  end
  for _, row in ipairs(rows.receipts[block] or none) do
    if row.mask & bit ~= 0 then
      local entry = delivery(row.subscription, row.discarded == 0 and "delivered" or "discarded")
      entry.delivered_at = row.discarded == 0 and row.settled_at or nil
      event.delivered_at = math.max(event.delivered_at or 0, row.settled_at)
      event.updated_at = math.max(event.updated_at, row.settled_at)
    end
  end
  for _, row in ipairs(rows.queue[block] or none) do
    if row.mask & bit ~= 0 then
      delivery(row.lane >> LANE_SHIFT, "pending")
    end
  end
  for _, row in ipairs(rows.retries[event.position] or none) do
    local entry = delivery(row.lane >> LANE_SHIFT, row.state == DEAD and "failed" or "pending")
    entry.held = row.state == HELD or nil
    if row.state == WAITING then
      entry.next_attempt_at = found.now + math.max(row.due_at - found.steady_now, 0)
    end
  end
  return deliveries
end

---@param found outbox.core.Dossier
---@return outbox.StoredEvent[] events in the order of the log
return function(found)
  table.sort(found.attempts, earlier)
  table.sort(found.receipts, earlier)
  local rows = {
    attempts = group(found.attempts, "position"),
    retries = group(found.retries, "position"),
    receipts = group(found.receipts, "block"),
    queue = group(found.queue, "block"),
  }
  local subscriptions, events = group(found.subscriptions, "id"), {}
  for index, row in ipairs(found.events) do
    local event, seen = new_event(row), { pending = row.position > found.routed }
    for id, delivery in pairs(gather_deliveries(event, rows, found)) do
      seen[delivery.status] = true
      if subscriptions[id] then
        delivery.subscription = subscriptions[id][1].name
        table.insert(event.deliveries, delivery)
      end
    end
    table.sort(event.deliveries, function(a, b)
      return a.subscription < b.subscription
    end)
    event.status = seen.pending and "pending" or seen.failed and "failed" or "delivered"
    event.delivered_at = event.status == "delivered" and event.delivered_at or nil
    events[index] = event
  end
  return events
end
