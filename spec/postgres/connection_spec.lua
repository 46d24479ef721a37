local helpers = require("spec.postgres.helpers")
local outbox = require("outbox")
local support = require("spec.support")

helpers.describe("a connection", function(store)
  -- Takes the lock that appends need, as a box would. Returns the connection that holds it.
  local function hold_head(place)
    local holder = store.connect(place.url)
    local sql =
      "BEGIN; SELECT pg_advisory_xact_lock(1868722808, 'svelty_outbox_head'::regclass::int)"
    assert(holder:execute(sql)):close()
    return holder
  end

  it("waits for a lock as long as wait_ms, and then keeps its events", function()
    local place = support.place("postgres")
    local box = place:open({ wait_ms = 100 })
    local holder = hold_head(place)
    support.emit_many(box, 3)
    assert.equal("busy", select(3, box:flush()))
    assert(holder:execute("COMMIT"))
    assert.is_true(box:flush())
    assert.equal(3, #place:view())
  end)

  it("loses its lock when its process is stopped between statements", function()
    local place = support.place("postgres")
    local box = helpers.with(place, "connect_timeout=600"):open({ wait_ms = 60000 })
    local holder = hold_head(place)
    local stopped = helpers.with(place, "connect_timeout=4"):start([[
      local box <close> = open({ wait_ms = 60000, flush_ms = 60000 })
      box:emit("t", "entry", 1, {})
      assert(box:flush())
    ]])
    support.wait_for("it to ask for the lock", function()
      return helpers.backends(place, "wait_event = 'advisory'")[1]
    end)
    stopped:signal("sigstop")
    assert(holder:execute("COMMIT"))

    support.emit_many(box, 1)
    assert.is_true(box:flush())
    stopped:signal("sigcont")
    stopped:succeed()
    assert.equal(2, #place:view())
  end)

  it("ends a session that stalls with the lock where the server would not", function()
    local place = support.place("postgres")
    local box = helpers.with(place, "connect_timeout=2"):open({ wait_ms = 100 })
    local holder, bystander = hold_head(place), store.connect(place.url)
    assert(bystander:execute("BEGIN;" .. helpers.insert(1)))
    support.emit_many(box, 1)
    support.wait_for("the flush", function()
      return box:flush()
    end)
    assert.is_nil(holder:execute("COMMIT"))
    assert.truthy(bystander:execute("COMMIT"))
  end)

  it("gives up on a frozen server, and goes on when it thaws", function()
    local data = helpers.own_server()
    local place = support.place("postgres")
    local box = helpers.with(place, "connect_timeout=2"):open({ wait_ms = 100, flush_ms = 60000 })
    local backend = helpers.backends(place)[1]
    local thaws = {
      helpers.freeze(backend),
      helpers.freeze(tonumber(support.lines_of(data .. "/postmaster.pid")[1])),
    }
    support.emit_many(box, 3)
    assert.equal("unavailable", select(3, box:flush()))
    for _, thaw in ipairs(thaws) do
      thaw()
    end
    assert.is_true(box:flush())
    assert.equal(3, #place:view())
  end)

  for _, count in ipairs({ 3, 3000 }) do
    it(("outlives the server's refusal of %d events, and says why"):format(count), function()
      local place = support.place("postgres")
      local box = place:open({ flush_ms = 60000, flush_events = 100000 })
      local backends = helpers.backends(place)
      store.query(place.url, "ALTER TABLE svelty_outbox_events ADD CONSTRAINT no CHECK (false)")
      support.emit_many(box, count)
      local _, message, code = box:flush()
      assert.equal("io", code)
      assert.matches('violates check constraint "no"$', message)
      store.query(place.url, "ALTER TABLE svelty_outbox_events DROP CONSTRAINT no")
      assert.is_true(box:flush())
      assert.equal(count, box:pending_count())
      assert.same(backends, helpers.backends(place))
    end)
  end

  it("writes none of the server's notices to standard error", function()
    local place = support.place("postgres")
    place:open():close()
    store.query(
      place.url,
      "CREATE FUNCTION warn() RETURNS trigger LANGUAGE plpgsql"
        .. " AS 'BEGIN RAISE WARNING ''noise''; RETURN NULL; END';"
        .. "CREATE TRIGGER warn AFTER INSERT ON svelty_outbox_events EXECUTE FUNCTION warn()"
    )
    local process = place:start('local box <close> = open(); box:emit("t", "entry", 1, {})')
    assert.same({ "", 1 }, { process:succeed(), #place:view() })
  end)

  it("announces a flush to whoever listens", function()
    local place = support.place("postgres")
    local box = place:open()
    local listen =
      "env -u LD_PRELOAD psql -X %s -c 'LISTEN svelty_outbox' -c 'SELECT pg_advisory_lock(1)'"
    local gate = store.connect(place.url)
    assert(gate:execute("SELECT pg_advisory_lock(1)")):close()
    local listener = support.spawn({ "sh", "-c", listen:format(support.quote(place.url)) })
    support.wait_for("the listener", function()
      return helpers.value(place, "SELECT 1 FROM pg_locks WHERE NOT granted")
    end)
    support.emit_many(box, 1)
    assert(box:flush())
    gate:close()
    assert.matches('notification "svelty_outbox" with payload "public"', listener:succeed())
  end)

  it("takes its scheme in any case", function()
    local place = support.place("postgres")
    place.url = place.url:gsub("^%a+", "PostgreSQL")
    assert.equal(0, place:open():pending_count())
  end)

  it("is refused for a malformed URL, with a cause but no piece of the password", function()
    local address = os.getenv("OUTBOX_TEST_POSTGRES"):match("@([^/]*)")
    for url, cause in pairs({
      ["u:tiger@lily@%s/d"] = "stray @",
      ["u:tiger/lily@%s/d"] = "stray @",
      ["%s?password=tiger@lily"] = "stray @",
      ["u:tiger%%lily@%s/d"] = "invalid percent%-encoded token",
      ["%s/d?password=tiger&lily"] = "missing key/value separator",
      ["%s/d?password=tiger&lily=1"] = "invalid URI query parameter",
      ["u:tigerlily@[%s/d"] = "end of string reached",
    }) do
      local _, message, code = outbox.open("postgres://" .. url:format(address))
      assert.equal("invalid", code)
      assert.matches(cause, message)
      assert.is_nil(message:find("tiger") or message:find("lily"), message)
    end
  end)

  it("uses TLS as its URL says, also across a fork", function()
    local data = helpers.own_server()
    local place = support.place("postgres")
    assert.matches("SSL", select(2, outbox.open(helpers.with(place, "sslmode=require").url)))

    local make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
      .. " -subj /CN=127.0.0.1 -keyout %s.key -out %s.crt && chown --reference . %s.key"
    for _, name in ipairs({ "server", "other" }) do
      support.run(("cd %s; "):format(data) .. make:gsub("%%s", name))
    end
    store.query(place.url, "ALTER SYSTEM SET ssl = on")
    store.restart(place)

    local verified = "sslmode=verify-full&sslrootcert=" .. data
    local _, message = outbox.open(helpers.with(place, verified .. "/other.crt").url)
    assert.matches("certificate verify failed", message)

    local worker = helpers.with(place, verified .. "/server.crt"):start([[
      local box <close> = open()
      box:subscribe("all", "*", function(event) print(#event.payload.text, "arrived") end)
      local child = system.fork()
      if child == 0 then os.exit(0, true) end
      assert(system.wait(child) == 0)
      box:emit("t", "entry", 1, { text = ("x"):rep(3000000) })
      box:run()
    ]])
    worker:await_output("arrived")
    assert.equal("3000000\tarrived\n", worker:output())
    local encrypted = helpers.backends(place, "pid IN (SELECT pid FROM pg_stat_ssl WHERE ssl)")
    assert.equal(2, #encrypted)
  end)
end)
