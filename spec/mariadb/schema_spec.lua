local mariadb = require("spec.mariadb")
local outbox = require("outbox")
local support = require("spec.support")

local function table_names(place)
  local names = {}
  for index, row in ipairs(place.sql("SHOW TABLES")) do
    names[index] = select(2, next(row))
  end
  return names
end

local function refusal(place, options)
  options = options or {}
  options.spool_dir = place.spool_dir
  local box, message, code = outbox.open(place.url, options)
  assert.is_nil(box)
  return code, message
end

local function assert_works(place)
  local box = place:open()
  local events = support.collect(box, "all", "*")
  box:emit("t", "entry", 1, { n = 1 })
  assert(box:flush())
  place.sql(mariadb.emit_sql(2))
  support.drain(box)
  assert.same({ 1, 2 }, support.pluck(events))
  assert.equal("delivered", place:view()[1].status)
end

mariadb.describe("the schema", function()
  it("is made once by several first opens at a time", function()
    local place, openers = mariadb.place(), {}
    for index = 1, 4 do
      openers[index] = place:start([[
        print("ready")
        repeat uv.sleep(1) until uv.fs_stat(dir .. "/go")
        local box <close> = open()
        box:emit("t", "entry", 1, {})
        assert(box:flush())
      ]])
      openers[index]:await_output("ready")
    end
    support.write_file(place.dir .. "/go", "")
    for _, opener in ipairs(openers) do
      opener:succeed()
    end
    assert.equal(4, #place:view())
  end)

  for missing, statements in pairs({
    ["only the version"] = {},
    ["the view and the intake table"] = {
      "DROP VIEW svelty_outbox",
      "DROP TABLE svelty_outbox_intake",
    },
    ["its first rows"] = {
      "DROP VIEW svelty_outbox",
      "DROP TABLE svelty_outbox_events, svelty_outbox_lanes",
      "DELETE FROM svelty_outbox_state",
      "DELETE FROM svelty_outbox_format",
    },
  }) do
    it(("is finished after a crash that left out %s"):format(missing), function()
      local place = mariadb.place()
      assert(place:open():close())
      place.sql("UPDATE svelty_outbox_format SET version = 0")
      for _, statement in ipairs(statements) do
        place.sql(statement)
      end
      assert_works(place)
    end)
  end

  it("is refused untouched when it is newer", function()
    local place = mariadb.place()
    place.sql("CREATE TABLE svelty_outbox_format (version BIGINT PRIMARY KEY) SELECT 99 AS version")
    local code, message = refusal(place)
    assert.equal("format", code)
    assert.matches("format 99, newer", message)
    assert.same({ "svelty_outbox_format" }, table_names(place))
  end)

  it("is not made beside somebody else's svelty_outbox", function()
    local place = mariadb.place()
    place.sql("CREATE TABLE svelty_outbox (_id VARCHAR(36) PRIMARY KEY)")
    local code, message = refusal(place)
    assert.equal("format", code)
    assert.matches("did not create", message)
    assert.same({ "svelty_outbox" }, table_names(place))
  end)

  it("is not made with create = false, nor is a database ever", function()
    local place = mariadb.place()
    assert.equal("not_found", (refusal(place, { create = false })))
    assert.same({}, table_names(place))
    local code, message = refusal({ url = place.url .. "_2", spool_dir = place.spool_dir })
    assert.equal("not_found", code)
    assert.matches("Unknown database", message)
  end)

  it("needs no more of a user than to read and write, once it is made", function()
    local place = mariadb.place()
    assert(place:open():close())
    local user = place.database:sub(-30)
    place.sql(("CREATE USER `%s` IDENTIFIED BY 'p@ss/w:rd #?%%'"):format(user))
    support.defer(function()
      place.sql(("DROP USER `%s`"):format(user))
    end)
    place.sql(("GRANT SELECT, INSERT, UPDATE, DELETE ON * TO `%s`"):format(user))
    local url = place.url:gsub("//.-@", "//" .. user .. ":p%%40ss%%2Fw:rd%%20%%23%%3F%%25@")
    local box = place.open(setmetatable({ url = url }, { __index = place }))
    support.collect(box, "all", "*")
    support.emit_many(box, 300)
    place.sql(mariadb.emit_sql(1))
    assert.equal(301, support.drain(box).delivered)
    assert.equal(301, box:cleanup(math.maxinteger))
  end)

  it("works when a dump of it is restored under another name", function()
    local original, copy = mariadb.place(), mariadb.place()
    assert(original:open():close())
    local user, password, port = original.url:match("//(.-):(.-)@.-:(%d+)")
    local login = ("--no-defaults -h127.0.0.1 -P%s -u%s -p%s"):format(port, user, password)
    support.run(
      ("mariadb-dump %s %s | mariadb %s %s"):format(login, original.database, login, copy.database)
    )
    original.sql("DROP DATABASE " .. original.database)
    copy.sql("CREATE DATABASE " .. original.database)
    assert_works(copy)
  end)

  it("has a view through which nothing can be changed", function()
    local place = mariadb.place()
    assert_works(place)
    for _, sql in ipairs({ "DELETE FROM svelty_outbox", "UPDATE svelty_outbox SET payload = 1" }) do
      assert.matches("not updatable", select(2, pcall(place.sql, sql)))
    end
    assert.equal(2, #place:view())
  end)
end)

mariadb.describe("the server's settings", function()
  it("make no difference", function()
    local place = mariadb.place()
    place.sql("ALTER DATABASE CHARACTER SET latin1")
    mariadb.set_global("sql_mode", "'ORACLE,NO_BACKSLASH_ESCAPES,EMPTY_STRING_IS_NULL'")
    mariadb.set_global("tx_isolation", "'SERIALIZABLE'")
    mariadb.set_global("time_zone", "'+09:00'")
    mariadb.set_global("default_storage_engine", "'MyISAM'")
    mariadb.set_global("completion_type", "'RELEASE'")
    mariadb.set_global("sql_safe_updates", 1)
    mariadb.set_global("autocommit", 0)
    local box = place:open()
    local text = "it's \\' \"é\" 🎉"
    local events = support.collect(box, text, "*")
    box:emit(text, text, text, { text = text }, text)
    support.drain(box)
    assert.same({ text, text, text }, { events[1].type, events[1].tenant, events[1].payload.text })
    assert.equal(1, box:cleanup(math.maxinteger))
    local clock = place.sql("SELECT clock FROM svelty_outbox_state")[1].clock
    assert.is_true(math.abs(clock / 1000 - os.time()) < 1800)
  end)

  it("are warned of when commits do not wait for the disk", function()
    local place = mariadb.place()
    assert_works(place)
    assert.same({}, place:logged("may lose flushed events"))
    mariadb.set_global("innodb_flush_log_at_trx_commit", 2)
    support.drain(place:open())
    assert.equal(1, #place:logged("may lose flushed events"))
  end)

  it("are refused when no packet could hold the largest event", function()
    local place = mariadb.place()
    mariadb.set_global("max_allowed_packet", 4 << 20)
    local code, message = refusal(place)
    assert.equal("invalid", code)
    assert.matches("max_allowed_packet is 4194304, too small", message)
  end)

  it("cut appends and lists to the smallest packet that is allowed", function()
    local place = mariadb.place()
    mariadb.set_global("max_allowed_packet", (4 << 20) + (16 << 10))
    local box = place:open({ flush_ms = 3600000, flush_events = 1 << 30 })
    local events = support.collect(box, "all", "*")
    local name, largest = ("'"):rep(255), ("'"):rep((4 << 20) - 2)
    for n = 1, 10000 do
      box:emit("t", "entry", n, n, nil, { dedupe_key = n })
    end
    box:emit(name, name, name, largest, name)
    box:emit(name, name, name, largest, name)
    assert.equal(10002, support.drain(box).delivered)
    assert.is_true(events[10001].payload == largest and events[10002].payload == largest)
    assert.equal(10002, box:cleanup(math.maxinteger))
    assert.same({}, place:view())
  end)
end)

mariadb.describe("text", function()
  it("is compared byte for byte, by the store and in the view", function()
    local place = mariadb.place()
    local box, names, taken = place:open(), { "acme", "Acme", "acme ", "ácme", "acme?" }, {}
    for n, name in ipairs(names) do
      taken[n] = support.collect(box, name, "*", { tenant = name })
      box:emit("t", "entry", 1, { n = n }, name)
    end
    support.drain(box)
    for n, name in ipairs(names) do
      assert.same({ n }, support.pluck(taken[n]))
      assert.equal(
        1,
        #place.sql(("SELECT _id FROM svelty_outbox WHERE tenantId = '%s'"):format(name))
      )
    end
    for _, id in ipairs({ "é", "' OR '1", taken[1][1].id .. " " }) do
      assert.same({}, { box:get(id) })
    end
  end)
end)
