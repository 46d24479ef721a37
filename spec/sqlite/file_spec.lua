local outbox = require("outbox")
local sqlite = require("spec.support.stores.sqlite")
local support = require("spec.support")
local uv = require("luv")

local function mode_of(path)
  return ("%o"):format(assert(uv.fs_stat(path)).mode & 0x1FF)
end

describe("a SQLite store", function()
  it("is private to its owner, and its spools follow the file's mode", function()
    local place = support.place()
    local function modes()
      local box <close> = place:open()
      box:emit("a", "b", 1, {})
      local spool = box:spools()[1].path
      return {
        mode_of(place.url),
        mode_of(place.url .. "-wal"),
        mode_of(spool),
        mode_of(spool:match(".*/")),
      }
    end
    assert.same({ "600", "600", "600", "700" }, modes())
    assert(uv.fs_chmod(place.url, tonumber("660", 8)))
    assert(uv.fs_rmdir(place.url .. "-spool"))
    assert.same({ "660", "660", "660", "770" }, modes())
  end)

  local function assert_refused_untouched(path, pattern)
    local before = support.read_file(path)
    local box, message, code = outbox.open(path)
    assert.same({ nil, "format" }, { box, code })
    assert.matches(pattern, message)
    assert.is_true(before == support.read_file(path))
    assert.is_nil(uv.fs_stat(path .. "-spool"))
  end

  it("in a newer format is refused untouched", function()
    local place = support.place()
    place:open():close()
    sqlite.query(place.url, "UPDATE svelty_outbox_format SET version = 99")
    assert_refused_untouched(place.url, "format 99, newer than this release")
  end)

  it("with a svelty_outbox table that is not ours is refused untouched", function()
    local place = support.place()
    sqlite.query(place.url, "CREATE TABLE Svelty_Outbox (_id TEXT)")
    assert_refused_untouched(place.url, "did not create")
  end)

  it("is not made out of some other file", function()
    local place = support.place()
    support.write_file(place.url, ("not a database\n"):rep(100))
    assert_refused_untouched(place.url, "not a database")
  end)

  it("says why it cannot be opened", function()
    local dir = support.scratch_dir()
    assert.matches("No such file or directory", select(2, outbox.open(dir .. "/no/such.db")))
    assert.matches("is not a file", select(2, outbox.open(dir)))
    assert.equal("not_found", select(3, outbox.open(dir .. "/new.db", { create = false })))
    assert.is_nil(uv.fs_stat(dir .. "/new.db"))
  end)

  it("of format 1 opens whole, with its spool", function()
    local place = support.place()
    support.run(
      ("sqlite3 %s < spec/sqlite/format-1.sql && cp -R spec/sqlite/format-1-spool %s-spool"):format(
        place.url,
        place.url
      )
    )
    local box = place:open()
    local stats = box:stats()
    assert.same({ 4, 1, 1 }, { stats.pending, stats.delivered, stats.failed })
    local events = support.collect(box, "index", "entry:*")
    assert.equal(1, box:retry({}))
    support.advance(box, 1000)
    support.drain(box)
    local delivered = support.pluck(events)
    table.sort(delivered)
    assert.same({ 2, 3, 4, 5, 6 }, delivered)
    assert.equal(0, box:pending_count())
  end)

  it("is created once by many processes at the same moment", function()
    local place, processes = support.place(), {}
    for index = 1, 8 do
      processes[index] = place:start([[
        print("ready")
        while not uv.fs_stat(dir .. "/go") do uv.sleep(1) end
        local box = open()
        assert(box:subscribe("all", "*", print))
        box:emit("a", "b", 1, {})
        assert(box:close())
      ]])
      processes[index]:await_output("ready")
    end
    support.write_file(place.dir .. "/go", "")
    for _, process in ipairs(processes) do
      process:succeed()
    end
    assert.equal(8, #place:view())
  end)

  it("is found again after the host changes directory and forks", function()
    local place = support.place()
    place
      :start([[
      assert(uv.chdir(dir))
      local box <close> = assert(outbox.open("outbox.db"))
      assert(uv.chdir("/"))
      local child = system.fork()
      box:emit("a", "b", 1, {})
      assert(box:close())
      if child == 0 then os.exit(0) end
      assert(system.wait(child) == 0)
    ]])
      :succeed()
    assert.equal(2, #place:view())
    assert.equal("ok", sqlite.query(place.url, "PRAGMA integrity_check")[1].integrity_check)
  end)

  it("that is moved away takes no more events, which wait for its return", function()
    local place = support.place()
    local box = place:open()
    assert(os.rename(place.url, place.url .. ".away"))
    box:emit("a", "b", 1, {})
    assert.matches("was deleted, moved or replaced", select(2, box:flush()))
    assert(os.rename(place.url .. ".away", place.url))
    assert.is_true(box:flush())
    assert.equal(1, #place:view())
  end)

  it("finds an event in the view by its id's index", function()
    local place = support.place()
    place:open()
    local plan =
      sqlite.query(place.url, "EXPLAIN QUERY PLAN SELECT * FROM svelty_outbox WHERE _id = 'x'")
    assert.matches("svelty_outbox_events_by_id", plan[1].detail)
    for _, step in ipairs(plan) do
      assert.not_matches("SCAN svelty_outbox_[qra]", step.detail)
    end
  end)
end)
