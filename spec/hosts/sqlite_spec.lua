local Site = require("spec.hosts.site")
local connections = require("spec.hosts.connections")
local outbox = require("outbox")
local support = require("spec.support")
local uv = require("luv")

local ROWS = "svelty_outbox_intake_rows"

local function shell(format, ...)
  support.run(format:format(...))
end

local function start_worker(place)
  local worker = place:start([[
    local box = open({ sync = "normal" })
    box:subscribe("all", "*", function(event) note("seen", event.payload.n) end)
    print("ready")
    box:run()
  ]])
  worker:await_output("ready")
  return worker
end

-- As most hosts write: a deferred transaction that reads first. Any failure raises.
local function read_then_write(host, n, emit)
  assert(host.run("BEGIN"))
  assert(host.run("SELECT count(*) FROM entries"))
  emit()
  assert(host.run(("INSERT INTO entries (n) VALUES (%d)"):format(n)))
  assert(host.run("COMMIT"))
end

describe("an outbox beside the host's file, on #sqlite", function()
  local site, place, box
  before_each(function()
    site = Site.new("beside")
    place, box = site.place, site.box
  end)

  local function reconnect()
    site.host = site:connect()
    site.db = assert(box:attach(site.host.raw))
  end

  it("fails none of 1,000 deferred transactions beside a busy worker", function()
    start_worker(place)
    site.host.run("PRAGMA synchronous = OFF")
    for n = 1, 1000 do
      read_then_write(site.host, n, function()
        box:emit("entry:create", "entry", -n, { n = -n })
        site:emit(n)
      end)
    end
    place:await_notes("seen", 2000)
    support.wait_for("the last to be settled", function()
      return box:pending_count() == 0
    end)
    assert.equal(2000, #place:notes("seen"))
  end)

  it("gives the host a write-ahead log and a busy timeout, but keeps one that it set", function()
    assert.equal("wal", site:committed("PRAGMA journal_mode"))
    assert.equal(5000, site.host.run("PRAGMA busy_timeout"))
    site.host.run("PRAGMA busy_timeout = 7")
    assert(box:attach(site.host.raw))
    assert.equal(7, site.host.run("PRAGMA busy_timeout"))
  end)

  it("is trimmed by later emits, of what is copied and nothing else", function()
    site.host.run("PRAGMA synchronous = OFF")
    for n = 1, 600 do
      site:commit(n)
      if n == 300 then
        assert.equal(300, site:count(ROWS))
        site:delivered()
      end
    end
    assert.equal(301, site:count(ROWS))
    assert.same(support.range(1, 600), site:delivered())
    assert.equal(300, site.db:trim())
    assert.equal(0, site.db:trim())
    site:commit(601)
    assert.same(support.range(1, 601), site:delivered())
  end)

  it("is trimmed by a host that emits once for each connection", function()
    for n = 1, 5 do
      reconnect()
      site:write(n)
      site:delivered()
    end
    assert.equal(2, site:count(ROWS))
  end)

  it("takes no row in again after its event was cleaned up", function()
    site:commit(1)
    site:delivered()
    support.advance(box, 1000)
    assert.equal(1, box:cleanup((os.time() + 60) * 1000))
    site:commit(2)
    assert.same({ 1, 2 }, site:delivered())
  end)

  local RESTORES = {
    ["SQLite's backup interface"] = "sqlite3 -cmd '.timeout 9000' %s/host.db '.restore %s/backup'",
    ["a copy over it"] = "rm -f %s/host.db-*; cd %s; cp backup host.db",
    ["another file"] = "rm -f %s/host.db*; cd %s; cp backup host.db",
  }
  for how, command in pairs(RESTORES) do
    it("takes in new events after a restore by " .. how, function()
      start_worker(place)
      site:commit(1)
      shell("sqlite3 -cmd '.timeout 9000' %s '.backup %s/backup'", site.host_url, place.dir)
      for n = 2, 4 do
        site:commit(n)
      end
      place:await_notes("seen", 4)
      assert(site.db:trim())
      site.host.raw:close()
      shell(command, place.dir, place.dir)
      reconnect()
      assert(site.db:transaction(function()
        for n = 12, 16 do -- these take the places of 2 to 4, and more
          site:write(n)
        end
        assert.equal(0, site.db:trim())
      end))
      assert.equal("1 2 3 4 12 13 14 15 16", table.concat(place:await_notes("seen", 9), " "))
    end)
  end

  it("lets go of a quiet host's file, so that closing it leaves one whole file", function()
    start_worker(place)
    site:commit(1)
    place:await_notes("seen", 1)
    site.host.raw:close()
    support.wait_for("the log to be folded in", function()
      local host = connections.luasql("sqlite", site.host_url)
      host.run("SELECT 1 FROM entries")
      host.raw:close()
      return not uv.fs_stat(site.host_url .. "-wal")
    end)
  end)

  it("reads a host's file in UTF-16", function()
    site.host_url = place.dir .. "/wide.db"
    shell([[sqlite3 %s "PRAGMA encoding = 'UTF-16be'; CREATE TABLE entries (n)"]], site.host_url)
    reconnect()
    reconnect()
    local id = box:emit("é", "entry", "🎉", { n = "ü" }, nil, { transaction = site.db })
    assert.same({ "ü" }, site:delivered())
    assert.same(
      { id, "é", "🎉" },
      { site.events[1].id, site.events[1].type, site.events[1].aggregate_id }
    )
  end)

  it("says once that a host's file cannot be read, and goes on with the rest", function()
    site:commit(1)
    site.host.raw:close()
    local whole = support.read_file(site.host_url)
    support.write_file(site.host_url, ("junk"):rep(2000))
    box:emit("entry:create", "entry", 2, { n = 2 })
    assert.same({ 2 }, site:delivered())
    assert.equal(1, #place:logged("a host's events cannot be taken in: " .. site.host_url))
    assert.matches("not a database", box:hosts()[1].problem)

    support.write_file(site.host_url, whole)
    assert.same({ 2, 1 }, site:delivered())
    assert.same({ { path = site.host_url } }, box:hosts())
  end)

  it("forgets a host's file only when it is gone", function()
    assert.equal("conflict", select(3, box:forget_host(site.host_url)))
    site.host.raw:close()
    assert(os.remove(site.host_url))
    assert.matches("No such file", box:hosts()[1].problem)
    assert(box:forget_host(site.host_url))
    assert.same({}, box:hosts())
    assert.equal("not_found", select(3, box:forget_host(site.host_url)))
  end)

  it("never reads the original's host from a copy of the directory", function()
    site.host.raw:close()
    box:close()
    local copy = support.scratch_dir()
    shell("cp -a %s/. %s", place.dir, copy)
    local copied <close> = assert(outbox.open(copy .. "/outbox.db"))
    assert.same({ { path = copy .. "/host.db" } }, copied:hosts())
  end)

  it("refuses to feed a second outbox while the first exists", function()
    local second = support.place():open()
    local db, message, code = second:attach(site.host.raw)
    assert.same({ nil, "conflict" }, { db, code })
    assert.matches(place.url, message, 1, true)
    assert.matches(
      "an outbox of its own",
      select(2, second:attach(connections.luasql("sqlite", place.url).raw))
    )

    local id = site:commit(1)
    box:close()
    assert(os.remove(place.url))
    assert(second:attach(site.host.raw))
    assert.equal("pending", second:get(id).status)
  end)

  it("neither commits nor waits for the host's work at the first attach", function()
    site.host_url = place.dir .. "/second.db"
    local host = site:connect("luadbi_by_default")
    assert(host.run("CREATE TABLE entries (n)"))
    local patient = place:open({ wait_ms = 1 << 30 })
    local _, message, code = patient:attach(host.raw)
    assert.equal("busy", code)
    assert.matches("commit or roll back", message)
    host.raw:rollback()
    assert(patient:attach(host.raw))
    assert.is_nil(host.run("SELECT count(*) FROM entries"))
  end)

  it("lets LuaDBI close its file", function()
    site.host.raw:close()
    site.host = site:connect("luadbi_by_default")
    site.db = assert(box:attach(site.host.raw))
    site:commit(1)
    site.host.raw:close()
    assert.is_nil(uv.fs_stat(site.host_url .. "-wal"))
  end)

  it("refuses what is no connection to a file, and another box's connection", function()
    assert.matches(
      "not in a file",
      select(2, box:attach(connections.luasql("sqlite", ":memory:").raw))
    )
    assert.error_matches(function()
      box:attach(io.stdout)
    end, "connection must be one of LuaSQL or LuaDBI, or an adapter table")
    assert.error_matches(function()
      box:attach({})
    end, "adapter.execute must be a function")
    assert.error_matches(function()
      site:emit(1, site.host.raw)
    end, "options.transaction must be what box:attach returned")
    assert.error_matches(function()
      place:open():emit("a", "b", 1, {}, nil, { transaction = site.db })
    end, "attached to another box")
    assert.error_matches(function()
      box:transaction(print)
    end, "box:attach")
  end)
end)

describe("an outbox inside the host's file, on #sqlite", function()
  it("never locks out a host that has no busy timeout", function()
    local site = Site.new("inside", "luasql", { sync = "normal", flush_ms = 0, flush_events = 1 })
    local host = site:connect()
    host.run("PRAGMA synchronous = OFF")
    for n = 1, 1000, 2 do
      site.box:emit("entry:create", "entry", n, { n = n })
      read_then_write(host, n, function()
        site.box:emit("entry:create", "entry", n + 1, { n = n + 1 })
      end)
    end
    assert.same(support.range(1, 1000), site:delivered())
  end)

  it("is busy, and does not wait, under the host's own transaction", function()
    local site = Site.new("inside", "luasql", { wait_ms = 1 << 30 })
    local box = site.box
    assert(site.host.run("BEGIN"))
    site:write(1)
    assert.equal("busy", select(3, box:pause("all")))
    box:emit("entry:create", "entry", 2, { n = 2 })
    assert.equal("busy", select(3, box:flush()))
    assert.equal("busy", select(3, box:process_batch()))
    assert(site.host.run("COMMIT"))
    assert.same({ 2, 1 }, site:delivered())
  end)

  it("waits for another process's transaction", function()
    local site = Site.new("inside", "luasql", { wait_ms = 60000 })
    site.place
      :start([[
      local host = require("spec.hosts.connections").luasql("sqlite", url)
      assert(host.run("BEGIN IMMEDIATE"))
      print("locked")
      uv.sleep(400)
    ]])
      :await_output("locked")
    assert(site.box:pause("all"))
  end)
end)
