local Site = require("spec.hosts.site")
local connections = require("spec.hosts.connections")
local support = require("spec.support")

local function define(layout, kind)
  local site, db, box
  before_each(function()
    site = Site.new(layout, kind)
    db, box = site.db, site.box
  end)

  it("commits the write and the event together", function()
    local id = site:commit(1)
    assert.equal(1, site:count("entries"))
    assert.equal(1, box:pending_count())
    assert.same({ 1 }, site:delivered())
    assert.equal(id, site.events[1].id)
    assert.equal("delivered", box:get(id).status)
  end)

  it("returns the function's results, or true", function()
    assert.same({ true }, { db:transaction(function() end) })
    assert.same({ 2, "b" }, { db:transaction(select, 2, 1, 2, "b") })
  end)

  it("rolls both back on an error, on false, and on nil with a message", function()
    local reason = {}
    local _, raised = pcall(db.transaction, db, function()
      site:write(1)
      error(reason)
    end)
    assert.equal(reason, raised)
    local function refuse(...)
      site:write(2)
      return ...
    end
    assert.same({ nil, "no" }, { db:transaction(refuse, nil, "no") })
    assert.is_false(db:transaction(refuse, false))
    site:commit(3)
    assert.equal(1, site:count("entries"))
    assert.same({ 3 }, site:delivered())
  end)

  it("nests by savepoint, and runs hooks only for what was committed", function()
    local ran = {}
    local function step(n, ...)
      site:write(n)
      db:after_commit(function()
        ran[#ran + 1] = n .. " of " .. site:count("entries")
      end)
      return ...
    end
    assert(db:transaction(function()
      step(1)
      assert.is_nil(db:transaction(step, 2, nil, "no"))
      assert.is_nil(db:transaction(site.host.run, "INSERT INTO entries (n) VALUES (1)"))
      assert(db:transaction(step, 3))
      assert.equal(0, site:count("entries"))
    end))
    assert.same({ "1 of 2", "3 of 2" }, ran)
    assert.same({ 1, 3 }, site:delivered())
  end)

  it("joins a transaction that the host began, and leaves its end to the host", function()
    for n, ending in ipairs({ "rollback", "commit" }) do
      if site.host.always_open then
        site:write(n)
        site.host.raw[ending](site.host.raw)
      else
        assert(site.host.run("BEGIN"))
        site:write(n)
        site:commit(n + 10)
        assert.equal(0, site:count("entries"))
        assert(site.host.run(ending))
      end
    end
    assert.same(site.host.always_open and { 2 } or { 2, 12 }, site:delivered())
  end)

  it("leaves the driver in the mode that it was in", function()
    site:commit(1)
    db:transaction(function()
      return false
    end)
    site:write(2)
    assert.equal(site.host.always_open and 1 or 2, site:count("entries"))
  end)

  it("sends nothing before the commit", function()
    site.place
      :start(
        [[
      local box = open()
      local connections = require("spec.hosts.connections")
      local host = connections.luasql(os.getenv("STORE"), os.getenv("HOST_URL"))
      box:subscribe("reader", "*", function(event)
        note("seen", event.type, host.run("SELECT count(*) FROM entries"))
      end)
      print("ready")
      box:run()
    ]],
        { STORE = site.store, HOST_URL = site.host_url }
      )
      :await_output("ready")
    assert(db:transaction(function()
      site:write(1)
      support.sleep(60)
      assert.same({}, site.place:notes("seen"))
    end))
    support.wait_for("the event", function()
      return site.place:notes("seen")[1]
    end)
    assert.same({ "entry:create 1" }, site.place:notes("seen"))
  end)

  it("keeps text and numbers exactly", function()
    if site.store ~= "sqlite" then
      assert(site.host.run("SET NAMES 'latin1'"))
    end
    local text = [[O'Brien? \' "é" 🎉 %s $1 -- ;]]
    local payload = { text = text .. "\0", big = math.maxinteger, long = ("x"):rep(1 << 20) }
    assert(db:transaction(function()
      box:emit(text, text, text, payload, text, { transaction = db })
    end))
    support.drain(box)
    local event = site.events[1]
    assert.same(payload, event.payload)
    assert.same({ text, text, text }, { event.type, event.aggregate_type, event.aggregate_id })
    assert.equal(text, event.tenant)
    assert.near(os.time() * 1000, event.created_at, 600000)
  end)

  it("stores a dedupe key once, and honours a delay", function()
    for n = 1, 2 do
      assert(db:transaction(function()
        local options = { transaction = db, dedupe_key = "once", delay_ms = 1 << 33 }
        box:emit("entry:create", "entry", 1, { n = n }, nil, options)
      end))
    end
    assert.same({}, site:delivered())
    support.advance(box, 1 << 33)
    assert.same({ 1 }, site:delivered())
  end)

  it("keeps the host's last insert id", function()
    local last = ({ sqlite = "last_insert_rowid", postgres = "lastval" })[site.store]
    assert(db:transaction(function()
      for n = 1, 3 do
        site:emit(n)
      end
      site:write(4)
      assert.equal(1, tonumber(site.host.run(("SELECT %s()"):format(last or "last_insert_id"))))
      if site.store == "mariadb" and kind == "luasql" then
        site:write(5)
        assert.equal(2, site.host.raw:getlastautoid())
      end
    end))
  end)

  it("raises when the event cannot be written", function()
    site:settle()
    assert(site:connect().run("ALTER TABLE " .. site.intake .. " RENAME TO elsewhere"))
    assert.error_matches(function()
      site:commit(1)
    end, "emit: the event was not written in the host's transaction: .*svelty_outbox_intake")
    assert.equal(0, site:count("entries"))
  end)

  it("never reports a commit, or commits an event, once the transaction is lost", function()
    local lose = ({
      sqlite = "INSERT OR ROLLBACK INTO entries (n) VALUES (1)",
      postgres = "INSERT INTO entries (n) VALUES (1)",
      mariadb = "ROLLBACK", -- as a deadlock does
    })[site.store]
    for _, emits_again in ipairs({ false, true }) do
      local returned, committed = pcall(db.transaction, db, function()
        site:write(1)
        site.host.run(lose)
        return not emits_again or site:emit(2)
      end)
      assert.is_falsy(returned and committed)
    end
    site:commit(3)
    assert.equal(1, site:count("entries"))
    assert.same({ 3 }, site:delivered())
  end)

  it("keeps other coroutines out, and rolls back when its own is closed", function()
    local other, ran = coroutine.create(function()
      db:transaction(function()
        site:write(1)
        assert.equal("busy", select(3, coroutine.wrap(db.transaction)(db, error)))
        coroutine.yield()
      end)
    end)
    assert(coroutine.resume(other))
    assert.equal("busy", select(3, db:transaction(error)))
    assert.error_matches(function()
      site:emit(3)
    end, "another coroutine's transaction")
    db:after_commit(function()
      ran = true
    end)
    assert.is_true(ran)
    assert(coroutine.close(other))
    site:commit(2)
    assert.same({ 2 }, site:delivered())
  end)

  it("rolls back when an error ends its coroutine", function()
    local ended = coroutine.resume(coroutine.create(db.transaction), db, function()
      site:write(1)
      error("no")
    end)
    site:commit(2)
    assert.same({ false, 1, { 2 } }, { ended, site:count("entries"), site:delivered() })
  end)

  it("reports its commit and runs the other hooks, though one raises", function()
    local ran
    assert(db:transaction(function()
      db:after_commit(error)
      db:after_commit(function()
        ran = true
      end)
    end))
    assert.same({ true, 1 }, { ran, #site.place:logged("after_commit failed") })
  end)

  if Site.LAYOUTS[layout] ~= "mariadb" then
    it("reports a commit that fails", function()
      local maker = site:connect()
      assert(maker.run([[CREATE TABLE links
        (n int REFERENCES entries (n) DEFERRABLE INITIALLY DEFERRED)]]))
      if site.store == "sqlite" then
        site:settle()
        local autocommit = site.host.always_open and site.host.raw.autocommit or type
        autocommit(site.host.raw, true)
        site.host.run("PRAGMA foreign_keys = ON")
        autocommit(site.host.raw, false)
      end
      local ok, message = db:transaction(function()
        site:write(1)
        assert(site.host.run("INSERT INTO links VALUES (99)"))
      end)
      assert.is_nil(ok)
      assert.matches("foreign key", message:lower())
      site:commit(2)
      assert.same({ 2 }, site:delivered())
    end)
  end

  for _, ending in ipairs({ "commits", "rolls back" }) do
    it("holds nothing up while it is open, and then " .. ending, function()
      local meanwhile = layout == "inside" and {} or { 2 } -- there, it locks the whole store
      db:transaction(function()
        site:write(1)
        if site.store == "sqlite" then -- which has one writer at a time
          box:emit("entry:create", "entry", 2, { n = 2 })
        else
          local other = assert(box:attach(site:connect(kind).handle))
          assert(other:transaction(site.emit, site, 2, other))
        end
        box:process_batch()
        assert.same(meanwhile, support.pluck(site.events))
        return ending == "commits"
      end)
      assert.same(ending == "commits" and { 2, 1 } or { 2 }, site:delivered())
    end)
  end

  it("delivers what a trigger inserts", function()
    local insert = "INSERT INTO svelty_outbox_intake (eventType, aggregateType, aggregateId,"
      .. " payload) VALUES ('entry:create', 'entry', NEW.id, %s);"
    local body = ({
      sqlite = "BEGIN " .. insert:format("json_object('n', NEW.n)") .. " END",
      mariadb = insert:format("json_object('n', NEW.n)"),
      postgres = "EXECUTE FUNCTION announce()",
    })[site.store]
    local maker = site:connect()
    if site.store == "postgres" then
      local sql = "CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql"
        .. " AS $$ BEGIN %s RETURN NEW; END $$"
      assert(maker.run(sql:format(insert:format("json_build_object('n', NEW.n)"))))
    end
    assert(maker.run("CREATE TRIGGER announce AFTER INSERT ON entries FOR EACH ROW " .. body))
    for n = 1, 3 do
      db:transaction(function()
        return assert(site.host.run(("INSERT INTO entries (n) VALUES (%d)"):format(n))) and n ~= 2
      end)
    end
    assert.same({ 1, 3 }, site:delivered())
  end)
end

for layout, store in pairs(Site.LAYOUTS) do
  for _, kind in ipairs(connections.KINDS) do
    describe(("a host's transaction by %s, %s, on #%s"):format(kind, layout, store), function()
      define(layout, kind)
    end)
  end
end
