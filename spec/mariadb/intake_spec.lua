local mariadb = require("spec.mariadb")
local support = require("spec.support")

local function serve(place, options)
  local box = place:open(options)
  return box, support.collect(box, "all", "*")
end

mariadb.describe("the intake table", function()
  it("leaves the host's last insert id alone, also from a trigger", function()
    local place = mariadb.place()
    local box, events = serve(place)
    local host, connection = place.connect()
    host("CREATE TABLE entries (id INT AUTO_INCREMENT PRIMARY KEY) AUTO_INCREMENT = 42")
    host("CREATE TRIGGER emit AFTER INSERT ON entries FOR EACH ROW " .. mariadb.emit_sql("NEW.id"))
    host("INSERT INTO entries VALUES (), ()")
    assert.equal(42, connection:getlastautoid())
    host(mariadb.emit_sql(44))
    assert.equal("42", (host("SELECT LAST_INSERT_ID()")))
    support.drain(box)
    assert.same({ 42, 43, 44 }, support.pluck(events))
  end)

  it("has eight columns, with defaults that also stand in for NULL", function()
    local place = mariadb.place()
    local box, events = serve(place)
    local host = place.connect()
    host("SET time_zone = '-11:00'")
    host(mariadb.emit_sql(1))
    host(
      [[INSERT INTO svelty_outbox_intake VALUES (NULL, NULL, 't', 'a', '1', '{"n":2}', NULL, NULL),
      (NULL, NULL, 't', 'a', '1', '{"n":3}', NULL, NULL)]]
    )
    support.drain(box)
    assert.same({ 1, 2, 3 }, support.pluck(events))
    for _, event in ipairs(events) do
      assert.equal("default", event.tenant)
      assert.is_true(math.abs(event.created_at / 1000 - os.time()) < 1800)
    end
  end)

  for _, count in ipairs({ 1, 2, 5000 }) do
    it(("gives up %d rows that lie between those of open transactions"):format(count), function()
      local place = mariadb.place()
      local box, events = serve(place)
      local before, after = place.connect(), place.connect()
      before("BEGIN")
      before(mariadb.emit_sql(-1))
      place.sql(
        mariadb.emit_sql("seq"):gsub("VALUES %((.*)%)$", "SELECT %1 FROM seq_1_to_" .. count)
      )
      after("BEGIN")
      after(mariadb.emit_sql(count + 1))
      assert.equal(count, box:pending_count())
      support.drain(box)
      assert.same(support.range(1, count), support.pluck(events))

      before("ROLLBACK")
      after("COMMIT")
      support.drain(box)
      assert.same(support.range(1, count + 1), support.pluck(events))
    end)
  end

  it("gives up the rows from before a failover first, whatever their numbers", function()
    local place = mariadb.place()
    local box, events = serve(place)
    for n = 1, 2 do
      place.sql(mariadb.emit_sql(n))
    end
    place.sql("UPDATE svelty_outbox_intake SET seq = seq + (1 << 56)") -- the next server id
    place.sql(mariadb.emit_sql(3))
    assert.equal(3, box:pending_count())
    support.drain(box)
    assert.same({ 1, 2, 3 }, support.pluck(events))
  end)

  it("takes a host's row while a worker is in the middle of clearing it", function()
    local place = mariadb.place()
    assert(place:open():close())
    local host = place.connect()
    host(
      "CREATE TRIGGER slow AFTER DELETE ON svelty_outbox_intake FOR EACH ROW"
        .. " DO GET_LOCK(DATABASE(), 60)"
    )
    host("DO GET_LOCK(DATABASE(), 0)")
    host(mariadb.emit_sql(1))
    host(mariadb.emit_sql(2))
    local worker = place:start([[
      local box <close> = open()
      assert(box:subscribe("all", "*", function(event) note("seen", event.payload.n) end))
      repeat until assert(box:process_batch()).processed == 0
    ]])
    support.wait_for("the worker's delete", function()
      return host(
        "SELECT 1 FROM information_schema.processlist"
          .. " WHERE db = DATABASE() AND state = 'User lock'"
      )
    end)
    host("SET innodb_lock_wait_timeout = 0")
    host(mariadb.emit_sql(3))
    host("DO RELEASE_LOCK(DATABASE())")
    worker:succeed()
    assert.same({ "1", "2", "3" }, place:notes("seen"))
  end)

  it(
    "cuts nothing that a lax host inserts, and is not blocked by a row past every limit",
    function()
      local place = mariadb.place()
      local insert = "INSERT INTO svelty_outbox_intake"
        .. " (tenantId, eventType, aggregateType, aggregateId, payload)"
        .. " VALUES (%s, 't', 'a', '1', %s)"
      assert(place:open():close())
      local host = place.connect()
      host("SET sql_mode = ''")
      host(insert:format("REPEAT('x', 300)", "'{}'"))
      host(insert:format("'default'", "REPEAT('🎉', 2 << 20)"))
      host(mariadb.emit_sql(1))
      mariadb.set_global("max_allowed_packet", 5 << 20)
      local box, events = serve(place)
      assert.same({ delivered = 1, failed = 2 }, support.drain(box))
      assert.same({ 1 }, support.pluck(events))
      assert.is_true(#place:logged("tenantId is not 1 to 255 bytes") > 0)
      assert.is_true(#place:logged("larger than 4 MiB") > 0)
    end
  )
end)
