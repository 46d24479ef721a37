local helpers = require("spec.postgres.helpers")
local support = require("spec.support")

helpers.describe("what is on the disk", function(store)
  local place

  -- On this server, only a commit that waits for the write-ahead log has it written.
  before_each(function()
    helpers.own_server()
    place = support.place("postgres")
    for _, name in ipairs({ "synchronous_commit", "autovacuum" }) do
      store.query(place.url, ("ALTER SYSTEM SET %s = off"):format(name))
    end
    store.query(place.url, "ALTER SYSTEM SET bgwriter_lru_maxpages = 0")
    store.restart(place)
    place:open():close()
    -- It is caught asleep, when it holds no lock.
    local sql = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'WalWriterMain'"
    helpers.freeze(support.wait_for("the log's writer", function()
      return helpers.value(place, sql)
    end))
  end)

  -- Whether the server had synced the log past the last change to that table, once `work` was done.
  local function is_synced(name, work)
    store.query(
      place.url,
      "CREATE TABLE changes AS SELECT '0/0'::pg_lsn AS lsn;"
        .. "CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS"
        .. " 'BEGIN UPDATE changes SET lsn = pg_current_wal_insert_lsn(); RETURN NULL; END';"
        .. ("CREATE TRIGGER note AFTER INSERT ON svelty_outbox_%s"):format(name)
        .. " EXECUTE FUNCTION note()"
    )
    work()
    local sql = "SELECT pg_current_wal_flush_lsn() > lsn FROM changes WHERE lsn > '0/0'"
    return assert(helpers.value(place, sql), "nothing was changed") == "t"
  end

  for sync, expected in pairs({ full = true, normal = false }) do
    it(("%s a flush with sync = %s"):format(expected and "includes" or "may lack", sync), function()
      local box = place:open({ sync = sync })
      assert.equal(
        expected,
        is_synced("events", function()
          support.emit_many(box, 1)
          assert(box:flush())
        end)
      )
    end)
  end

  -- That worker may deliver them at once, and would then settle rows that a crash had undone.
  it("includes events that are routed to a lane which another worker holds", function()
    local holder = place:start([[
      local box = open({ lease_ms = 600000 })
      box:subscribe("slow", "*", function() print("holding"); uv.sleep(600000) end)
      box:emit("t", "entry", 1, {})
      box:run()
    ]])
    holder:await_output("holding")
    holder:signal("sigkill")
    local router = place:open({ sync = "normal" })
    assert.is_true(is_synced("queue", function()
      support.emit_many(router, 1)
      assert(router:process_batch())
    end))
  end)
end)
