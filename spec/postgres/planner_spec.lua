local helpers = require("spec.postgres.helpers")
local support = require("spec.support")

-- Rows that no delivery below concerns, in the lane that it uses and beside it.
local CROWD = [[
  INSERT INTO svelty_outbox_retries SELECT 1e9 + n, 256, 1 + n % 3, n, 4e15, 1, 0, 1
    FROM generate_series(1, 100000) n;
  INSERT INTO svelty_outbox_queue SELECT 25600, n, 1, 1 FROM generate_series(1000, 100000) n;
  INSERT INTO svelty_outbox_receipts SELECT n, 1, 1, 0, 1, 1 FROM generate_series(1000, 100000) n;
  INSERT INTO svelty_outbox_events SELECT 1e9 + n, 1, 0, 2, 't', 't', 't', n, n, '', '{}'
    FROM generate_series(1, 100000) n;
]]

helpers.describe("the server's work", function(store)
  local place

  before_each(function()
    place = support.place("postgres")
  end)

  -- A process of the server reports its counts when it ends.
  local function await_sessions(count)
    local sql = "SELECT count(*) - 1 FROM pg_stat_activity WHERE datname = current_database()"
    support.wait_for("sessions to end", function()
      return helpers.value(place, sql) == count
    end)
  end

  -- An event fails, holds another back, and is retried.
  local function deliver(box)
    local events = support.collect(box, "all", "*", nil, function(event)
      return event.attempt > 1 or event.payload.n > 1
    end)
    local id = support.emit_many(box, 2, "same")[1]
    store.query(place.url, helpers.insert(3))
    support.drain(box)
    support.advance(box, 10000)
    support.drain(box)
    assert.equal(4, #events)
    assert.equal("delivered", box:get(id).status)
  end

  local function pages_touched(work)
    await_sessions(0)
    store.query(place.url, "SELECT pg_stat_reset()")
    work()
    await_sessions(0)
    local sql = "SELECT max(heap_blks_hit + heap_blks_read + idx_blks_hit + idx_blks_read)"
    return helpers.value(place, sql .. " FROM pg_statio_user_tables")
  end

  for name, script in pairs({
    missing = CROWD,
    ["of empty tables"] = "ANALYZE;" .. CROWD,
    current = CROWD .. "ANALYZE",
  }) do
    it("does not grow with its tables when the statistics are " .. name, function()
      local first = place:open()
      support.collect(first, "all", "*")
      first:close()
      for kind in CROWD:gmatch("INTO (%S+)") do
        store.query(place.url, ("ALTER TABLE %s SET (autovacuum_enabled = off)"):format(kind))
      end
      store.query(place.url, script)
      local pages = pages_touched(function()
        local box = place:open()
        deliver(box)
        box:close()
      end)
      assert.is_true(pages > 0 and pages < 300, pages .. " pages") -- any one index has more
    end)
  end

  it("does not grow with the rows that went through the intake table", function()
    local box = place:open()
    store.query(place.url, "ALTER TABLE svelty_outbox_intake SET (autovacuum_enabled = off)")
    assert(box:subscribe("none", "other", print))
    local rows = " SELECT 't', 'entry', n, '{}' FROM generate_series(1, 25000) n"
    store.query(place.url, helpers.INSERT .. rows)
    local sql = "SELECT vacuum_count FROM pg_stat_user_tables WHERE relname LIKE '%intake'"
    support.wait_for("a vacuum", function()
      assert(box:process_batch())
      return helpers.value(place, sql) > 0
    end)
  end)
end)
