-- What looking costs, with and without history.
--
-- Two SQLite stores have the same three subscriptions, 100,000 pending events and 100 dead letters.
-- One also retains 2 million delivered events, spread over a day on a moved clock, so that it has a
-- full day of samples for the charts. Commands are timed as whole processes, and pages as calls.
-- Each is timed twice: while no worker has seen the backlog, and once one has queued it.
local harness = require("bench.harness")
local outbox = require("outbox")
local uv = require("luv")

local RETAINED, PENDING, DEAD = harness.scaled(2000000), harness.scaled(100000), 100
local MINUTES, MINUTE_MS = 24 * 60, 60000
local TIMINGS = 3 * harness.RUNS

local function drain(box)
  repeat
  until assert(box:process_batch(1000000)).processed == 0
end

local function build(retained)
  local store = { path = harness.lasting_dir() .. "/outbox.db" }
  local box = assert(outbox.open(store.path, { sync = "normal", log = function() end }))
  box._core:move_clock(-MINUTES * MINUTE_MS)
  assert(box:subscribe("index", "order.*", function() end))
  assert(box:subscribe("audit", "*", function() end))
  assert(box:subscribe("mail", "invoice.*", function()
    error(outbox.permanent("mailbox is full"))
  end))
  for minute = 1, MINUTES do
    harness.fill(box, retained * minute // MINUTES - retained * (minute - 1) // MINUTES)
    drain(box)
    box._core:move_clock(MINUTE_MS)
  end
  for number = 1, DEAD do
    store.dead_id = box:emit("invoice.sent", "invoice", number, harness.event(number))
  end
  drain(box)
  harness.fill(box, PENDING)
  local stats = assert(box:stats())
  assert(stats.delivered == retained and stats.pending == PENDING and stats.failed == DEAD)
  store.box, store.dashboard = box, outbox.dashboard(box, { authorize = assert })
  return store
end

local function command(words)
  return function(store)
    local line = "%s bin/outbox --db '%s' %s >/dev/null"
    assert(os.execute(line:format(uv.exepath(), store.path, words:format(store.dead_id))))
  end
end

local function page(query)
  return function(store)
    assert(store.dashboard({ method = "GET", query = query:format(store.dead_id) }).status == 200)
  end
end

local MEASURES = {
  { "`outbox status`", command("status") },
  { "`outbox metrics`", command("metrics") },
  { "`outbox show`", command("show %s") },
  { "`outbox report`", command("report") },
  { "overview page", page("") },
  { "overview page, 24 h", page("range=24h") },
  { "a subscription's page", page("subscription=index") },
  { "events page", page("page=events") },
  { "events page, pending", page("page=events&status=pending") },
  { "events page, a search that finds none", page("page=events&q=none") },
  { "an event's page", page("page=event&id=%s") },
  { "dead letters page", page("page=dead") },
}

local function measure_all(title, with_history, without)
  harness.heading(title)
  local slowest = 0
  for _, measure in ipairs(MEASURES) do
    local ours, theirs = {}, {}
    for index = 1, TIMINGS do
      ours[index] = harness.time(measure[2], with_history)
      theirs[index] = harness.time(measure[2], without)
    end
    local row = { measure = measure[1], unit = "ms", beside = "no history", at_most = 2 }
    row.ours, row.theirs = harness.quantile(ours, 0.5), harness.quantile(theirs, 0.5)
    harness.report(row)
    slowest = math.max(slowest, row.ours)
  end
  harness.report({ measure = "the slowest of these", unit = "ms", ours = slowest, at_most = 100 })
end

local with_history, without = build(RETAINED), build(0)
local sizes = ("%d retained events and %d pending"):format(RETAINED, PENDING)
measure_all(("Looking, with %s that no worker has seen"):format(sizes), with_history, without)
for _, store in ipairs({ with_history, without }) do
  assert(store.box:pause("index") and store.box:pause("audit"))
  drain(store.box)
  assert(store.box:pending_count() == PENDING)
end
measure_all(("Looking, with %s in paused subscriptions"):format(sizes), with_history, without)
assert(with_history.box:close() and without.box:close())
