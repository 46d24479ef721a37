local race = require("spec.race")
local sqlite = require("spec.support.stores.sqlite")
local support = require("spec.support")
local uv = require("luv")

describe("beside other connections, a SQLite store", function()
  it("waits for the write lock", function()
    local place = support.place()
    local box = place:open()
    place
      :start([[
      local connection = require("luasql.sqlite3").sqlite3():connect(url, 10000)
      assert(connection:execute("BEGIN IMMEDIATE"))
      print("locked")
      uv.sleep(1000)
    ]])
      :await_output("locked")
    box:emit("a", "b", 1, {})
    assert.is_true(box:flush())
    assert.equal(1, #place:view())
  end)

  it("says so when it has waited too long, and keeps its buffer whole", function()
    local place = support.place()
    local box = place:open({ wait_ms = 100 })
    local holder = sqlite.connect(place.url)
    assert(holder:execute("BEGIN IMMEDIATE"))
    support.emit_many(box, 100)
    local flushed, message, code = box:flush()
    assert.same({ nil, "busy" }, { flushed, code })
    assert.matches("outbox.db: database is locked", message)
    assert.equal("busy", select(3, box:process_batch()))
    assert.equal(100, box:pending_count())
    assert(holder:execute("ROLLBACK"))
    support.wait_for("the flusher", function()
      return #place:view() == 100
    end)
  end)

  it("raises once its spool is full, and reports on close what stays there", function()
    local place = support.place()
    local box = place:open({ wait_ms = 100 })
    local holder = sqlite.connect(place.url)
    assert(holder:execute("BEGIN IMMEDIATE"))
    local accepted = 0
    assert.error_matches(function()
      for _ = 1, 17 do
        box:emit("a", "b", 1, ("x"):rep(1 << 20))
        accepted = accepted + 1
      end
    end, "the spool is full.*database is locked")
    assert.equal(15, accepted)
    assert.matches("15 events stay in .*%.spool", select(2, box:close()))
    assert(holder:execute("ROLLBACK"))
    assert.equal(15, place:open():stats().emitted)
  end)

  it("shrinks its log once a long reader lets go", function()
    local place = support.place()
    local box = place:open({ sync = "normal" })
    local reader = sqlite.connect(place.url)
    assert(reader:execute("BEGIN"))
    assert(reader:execute("SELECT * FROM svelty_outbox_head")):close()
    for _ = 1, 500 do
      box:emit("a", "b", 1, ("x"):rep(100000))
    end
    assert(box:flush())
    assert.is_true(uv.fs_stat(place.url .. "-wal").size > 50e6)
    assert(reader:execute("COMMIT"))
    support.wait_for("the log to shrink", function()
      return uv.fs_stat(place.url .. "-wal").size < 1e6
    end)
    assert.equal(500, box:pending_count())
  end)

  it("loses no commit to another program's checkpoint", function()
    local place = support.place()
    local box = place:open({ wait_ms = 50, flush_ms = 3600000 })
    local function commit(count)
      for _ = 1, count do
        box:emit("a", "b", 1, ("x"):rep(5000))
        assert(box:flush())
      end
    end
    local raced = false
    race(place.url, function()
      box:emit("a", "b", 1, {})
      raced = select(3, box:flush())
    end, function()
      commit(10)
    end)
    commit(40)
    assert(box:close())
    assert.same({ "busy", 51 }, { raced, #place:view() })
  end)

  it("checkpoints in a host that has turned SQLite's shared cache on", function()
    local output = support
      .place()
      :start([[
      assert(system.share_sqlite_cache())
      local box <close> = open({ sync = "normal" })
      for _ = 1, 40 do
        box:emit("a", "b", 1, ("x"):rep(1 << 20))
        assert(box:flush())
      end
      print(uv.fs_stat(url .. "-wal").size < 20 << 20)
    ]])
      :succeed()
    assert.equal("true\n", output)
  end)

  it("loses no commit to its own checkpoints, with several writers", function()
    local place, writers = support.place(), {}
    place:open()
    for index = 1, 3 do
      writers[index] = place:start([[
        local box <close> = open({ sync = "normal", wait_ms = 60000 })
        for _ = 1, 600 do
          box:emit("a", "b", 1, ("x"):rep(20000))
          assert(box:flush())
        end
      ]])
    end
    for _, writer in ipairs(writers) do
      writer:succeed()
    end
    assert.equal(1800, sqlite.query(place.url, "SELECT count(*) n FROM svelty_outbox")[1].n)
    assert.equal("ok", sqlite.query(place.url, "PRAGMA integrity_check")[1].integrity_check)
  end)
end)
