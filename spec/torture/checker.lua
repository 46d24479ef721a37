-- Judges a run by its journals and the svelty_outbox view. It does not load the outbox.
local evidence = require("spec.torture.evidence")
local plan = require("spec.torture.plan")

local TITLES = {
  "once emit returns, no process death loses the event",
  "a transactional event exists exactly when its transaction committed",
  "each subscription gets each event, and once unless a worker dies or loses its lease",
  "one aggregate's events reach a subscription in order",
  "a subscription that fails, hangs or is paused does not affect the others",
  "the host is unharmed",
}
local DURABLE, TRANSACTIONAL, DELIVERED, ORDERED, INDEPENDENT, UNHARMED = 1, 2, 3, 4, 5, 6
local EXAMPLES_OF_A_KIND = 3
local NOTHING_MADE = { finished = {}, tried = {}, repeats = {} }

local Checker = {}
Checker.__index = Checker

function Checker:broken(number, what, where)
  local promise = self.promises[number]
  promise.count, promise.kinds[what] = promise.count + 1, (promise.kinds[what] or 0) + 1
  if promise.kinds[what] <= EXAMPLES_OF_A_KIND then
    table.insert(promise.examples, ("%s: %s"):format(what, where))
  end
end

local function event_name(stream, n, subscription)
  return ("event %d of stream %d%s"):format(
    n,
    stream,
    subscription and " at " .. subscription or ""
  )
end

function Checker:read_row(id, type, aggregate, json, status)
  local number, n = json:match("^%[(%d+),(%d+),")
  number, n = tonumber(number), tonumber(n)
  local stream = self.found.streams[number]
  if not stream or not stream.fates and n > stream.last + 1 then
    return self:broken(DURABLE, "stored, and never emitted", id)
  end
  local promise = stream.fates and TRANSACTIONAL or DURABLE
  if stream.stored[n] then
    self:broken(promise, "stored twice", event_name(number, n))
  elseif
    json ~= plan.json_of(number, n)
    or type ~= plan.type_of(n)
    or aggregate ~= plan.aggregate_of(number, n)
    or stream.ids[n] and stream.ids[n] ~= evidence.digest(id)
  then
    self:broken(promise, "not stored as it was emitted", event_name(number, n))
  elseif status ~= plan.status_of(n) then
    self:broken(DELIVERED, "wrongly " .. status .. " in the view", event_name(number, n))
  end
  stream.stored[n], stream.highest = evidence.digest(id), math.max(stream.highest, n)
  self.stored = self.stored + 1
end

function Checker:check_emits(number, stream)
  for n = 1, stream.last do
    if stream.ids[n] and not stream.stored[n] then
      self:broken(DURABLE, "accepted, and lost", event_name(number, n))
    elseif not stream.ids[n] and stream.stored[n] then
      self:broken(DURABLE, "refused, and stored", event_name(number, n))
    end
  end
end

-- Where a host died before it knew the outcome, its row tells.
function Checker:check_transactions(number, stream)
  for n = 1, math.max(stream.last + 1, stream.highest) do
    local committed = stream.rows[n] == true
    if stream.fates[n] == not committed then
      self:broken(TRANSACTIONAL, "its row belies the transaction's result", event_name(number, n))
    end
    if committed and not stream.stored[n] then
      self:broken(TRANSACTIONAL, "committed, and lost", event_name(number, n))
    elseif not committed and stream.stored[n] then
      self:broken(TRANSACTIONAL, "rolled back, and stored", event_name(number, n))
    end
    self.commits = self.commits + (stream.stored[n] and 1 or 0)
    self.rollbacks = self.rollbacks + (stream.fates[n] == false and 1 or 0)
  end
end

local function is_clean(spell, name)
  return spell.settled and not spell.lost[name]
end

-- A receiver cannot tell who sent a request, so any trouble since the stream began excuses a repeat
-- there. The spells that the end of the run cut short are no trouble: all was settled by then.
function Checker:find_last_trouble()
  local endings = {}
  for _, spell in ipairs(self.found.spells) do
    if not is_clean(spell, "hook") and (spell.settled or spell.ended < self.found.over_at) then
      endings[#endings + 1] = spell.ended
    end
  end
  table.sort(endings)
  self.last_trouble = endings[#endings] or 0
end

-- Whether this delivery may have to be made again.
function Checker:is_in_doubt(name, stream, n, spell)
  if name == "hook" then
    return self.found.resent[stream.stored[n]] or stream.began < self.last_trouble
  end
  return not is_clean(spell, name)
end

function Checker:check_repeats(name, stream, n, spells)
  local certain = 0
  for _, spell in ipairs(spells) do
    certain = certain + (self:is_in_doubt(name, stream, n, spell) and 0 or 1)
  end
  self.repeats = self.repeats + #spells - 1
  return certain <= 1
end

function Checker:check_deliveries(name, number, stream)
  local made = (self.found.deliveries[name] or {})[number] or NOTHING_MADE
  local released_at = {} -- by aggregate: when its last event was first finished
  for n = 1, stream.highest do
    if stream.stored[n] and plan.takes(name, n) then
      local promise = plan.type_of(n) == "rare:cursed" and INDEPENDENT or DELIVERED
      local finished, aggregate = made.finished[n], n % plan.AGGREGATES
      if not finished then
        self:broken(promise, "never delivered", event_name(number, n, name))
      elseif made.repeats[n] and not self:check_repeats(name, stream, n, made.repeats[n]) then
        self:broken(promise, "repeated without cause", event_name(number, n, name))
      elseif math.min(finished, made.tried[n] or finished) < (released_at[aggregate] or 0) then
        self:broken(
          ORDERED,
          "begun before an earlier one was finished",
          event_name(number, n, name)
        )
      end
      released_at[aggregate] = finished or released_at[aggregate]
      self.deliveries = self.deliveries + 1
      self.stormy = self.stormy + (finished and finished < self.found.calm_at and 1 or 0)
      if finished and not self:is_in_doubt(name, stream, n, made.spells[n]) then
        self.certain = self.certain + 1
      end
    end
  end
  for n in pairs(made.finished) do
    if not (stream.stored[n] and plan.takes(name, n)) then
      self:broken(DELIVERED, "delivered, and not its to get", event_name(number, n, name))
    end
  end
end

function Checker:check_hosts()
  for _, harm in ipairs(self.found.harms) do
    self:broken(UNHARMED, "harmed", harm)
  end
  for _, failure in ipairs(self.found.host_failures) do
    local excused = false
    for _, outage in ipairs(self.found.outages) do
      excused = excused or failure.since <= outage[2] and failure.at >= outage[1]
    end
    if not excused then
      self:broken(UNHARMED, "a write failed while its database was up", failure.text)
    end
  end
end

-- A run in which nothing happened proves nothing.
function Checker:check_substance()
  if self.commits == 0 or self.rollbacks == 0 then
    self:broken(TRANSACTIONAL, "untested", "the run lacks commits or rollbacks")
  end
  if self.certain == 0 then
    self:broken(DELIVERED, "untested", "no worker settled a delivery")
  end
end

function Checker:summary()
  local text = "%d events stored, %d by transactions; %d rolled back, %d refused, %d forks\n"
    .. "%d deliveries: %d before the last kill, %d in untroubled spells; %d repeats"
  local found = self.found
  local counts = { self.stored, self.commits, self.rollbacks, found.refusals, found.forks }
  table.move(
    { self.deliveries, self.stormy, self.certain, self.repeats },
    1,
    4,
    #counts + 1,
    counts
  )
  return text:format(table.unpack(counts))
end

-- `each_event(visit)` goes through the view. Returns a summary, and for each promise its `title`,
-- the `count` of violations, and some `examples`.
return function(journals, each_event)
  local self = setmetatable({ found = evidence.read(journals) }, Checker)
  self.stored, self.commits, self.rollbacks = 0, 0, 0
  self.deliveries, self.stormy, self.certain, self.repeats = 0, 0, 0, 0
  self.promises = {}
  for number, title in ipairs(TITLES) do
    self.promises[number] = { title = title, count = 0, kinds = {}, examples = {} }
  end
  for _, stream in pairs(self.found.streams) do
    stream.stored, stream.highest = {}, 0
  end
  each_event(function(...)
    self:read_row(...)
  end)
  self:find_last_trouble()
  for number, stream in pairs(self.found.streams) do
    (stream.fates and self.check_transactions or self.check_emits)(self, number, stream)
    for name in pairs(plan.HEALTHY) do
      self:check_deliveries(name, number, stream)
    end
  end
  if self.found.deliveries.paused then
    self:broken(INDEPENDENT, "called while paused", "paused")
  end
  self:check_hosts()
  self:check_substance()
  return self:summary(), self.promises
end
