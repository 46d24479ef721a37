--- Counts and rates. Their cost follows the backlog, and not the retained history.
local check = require("outbox.check")
local core = require("outbox.core")

---@class outbox.Box
local Box = require("outbox.box")

local LANE_SHIFT = 8
local UNSERVED_MS = 90000 -- three of a worker's heartbeats

--- The events that are not finished, wherever they are: in the log, in a spool on this machine,
--- or in the intake table.
---@param tenant? string all by default
---@return integer? count
---@return string? message
---@return outbox.Code? code
function Box:pending_count(tenant)
  tenant = tenant ~= nil and check.name(tenant, "pending_count: tenant") or nil
  local census, message, code = self._core:census(tenant, false)
  if not census then
    return nil, message, code
  end
  return census.pending
end

--- The first of these that holds.
---@alias outbox.State
---| "paused"
---| "unserved" no worker serves it
---| "stalled" its `note` says why
---| "failing" it has dead letters
---| "ok"

---@class outbox.SubscriptionStats
---@field name string
---@field kind "handler"|"webhook"
---@field patterns string[]
---@field tenant? string
---@field paused boolean
---@field lanes integer
---@field created_at integer
---@field pending integer deliveries
---@field retrying integer of those, the ones that wait for a retry or a delay, or behind a retry
---@field failed integer dead letters
---@field delivered integer ever
---@field failed_attempts integer ever
---@field rate number deliveries a second, over the last minute or two
---@field oldest_pending_at? integer
---@field served_at? integer when a worker that can serve it was last seen
---@field workers integer that hold a lease on it now
---@field served boolean whether a worker has been seen lately
---@field note? string why it is not moving
---@field state outbox.State

---@class outbox.Interval one minute
---@field at integer when it began
---@field delivered integer
---@field failed integer attempts
---@field backlog integer pending deliveries, at its end

---@class outbox.Stats
---@field pending integer events, as `pending_count` counts them
---@field delivered integer retained ones
---@field failed integer
---@field buffered integer of the pending ones, those in spools
---@field intake integer of the pending ones, those in the intake table
---@field emitted integer ever stored
---@field oldest_pending_at? integer
---@field now integer
---@field subscriptions outbox.SubscriptionStats[] by name
---@field history? outbox.Interval[] the oldest first; the last is not over yet

---@param time integer
---@return integer?
local function unless_zero(time)
  return time ~= 0 and time or nil
end

---@param row table
---@return outbox.SubscriptionStats
local function describe(row)
  local definition = core.decode(row.definition)
  return {
    name = row.name,
    kind = definition.webhook and "webhook" or "handler",
    patterns = definition.patterns,
    tenant = definition.tenant,
    paused = row.paused ~= 0,
    lanes = row.lanes,
    created_at = row.created_at,
    pending = row.backlog,
    retrying = 0,
    failed = row.dead,
    delivered = 0,
    failed_attempts = 0,
    rate = row.rate,
    oldest_pending_at = unless_zero(row.oldest_at),
    workers = 0,
    served = false,
    state = "ok",
  }
end

---@param entry outbox.SubscriptionStats
---@param lane table
---@param steady_now integer
local function add_lane(entry, lane, steady_now)
  entry.retrying = entry.retrying + lane.waiting
  entry.delivered = entry.delivered + lane.delivered
  entry.failed_attempts = entry.failed_attempts + lane.failed
  entry.served_at = unless_zero(math.max(entry.served_at or 0, lane.served_at))
  entry.note = lane.note ~= "" and lane.note or entry.note
  if lane.owner ~= 0 and lane.expires_at > steady_now then
    entry.workers = entry.workers + 1
  end
end

---@param entry outbox.SubscriptionStats
---@param now integer
local function judge(entry, now)
  entry.served = entry.workers > 0 or now - (entry.served_at or 0) < UNSERVED_MS
  entry.state = entry.paused and "paused"
    or not entry.served and "unserved"
    or entry.note and "stalled"
    or entry.failed > 0 and "failing"
    or "ok"
end

local check_options = check.options({
  history = check.options({ minutes = check.integer(1, 24 * 60), subscription = check.name }),
})

--- With `history`, it adds the last 60 minutes or as many as asked for, from the same snapshot.
---@param options? { history?: { minutes?: integer, subscription?: string } }
---@return outbox.Stats? stats
---@return string? message
---@return outbox.Code? code
function Box:stats(options)
  local history = check_options(options, "stats: options").history
  local minutes = history and (history.minutes or 60)
  local census, message, code =
    self._core:census(nil, true, minutes, history and history.subscription)
  if not census then
    return nil, message, code
  end
  local subscriptions, by_id = setmetatable({}, core.array_metatable), {}
  for index, row in ipairs(census.subscriptions) do
    subscriptions[index] = describe(row)
    by_id[row.id] = subscriptions[index]
  end
  for _, lane in ipairs(census.lanes) do
    add_lane(by_id[lane.lane >> LANE_SHIFT], lane, census.steady_now)
  end
  for _, entry in ipairs(subscriptions) do
    judge(entry, census.now)
  end
  table.sort(subscriptions, function(a, b)
    return a.name < b.name
  end)
  return {
    pending = census.pending,
    delivered = census.delivered,
    failed = census.failed,
    buffered = census.buffered,
    intake = census.intake,
    emitted = census.head,
    oldest_pending_at = unless_zero(census.oldest_at),
    now = census.now,
    subscriptions = subscriptions,
    history = history and census.history,
  }
end
