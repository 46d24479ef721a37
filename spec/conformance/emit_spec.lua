local outbox = require("outbox")
local support = require("spec.support")

support.on_each_store("emit", function(new_place)
  it("returns the id under which the event is stored", function()
    local place = new_place()
    local box = place:open()
    local before = os.time() * 1000
    local id = box:emit("entry:create", "entry", 42, { title = "Hello" }, "acme")
    assert.matches("^%x+%-%x+%-7%x+%-[89ab]%x+%-%x+$", id)
    assert.is_true(box:flush())

    local rows = place:view()
    local row = rows[1]
    assert.equal(1, #rows)
    assert.same({ id, "acme", "entry:create", "entry", "42", '{"title":"Hello"}', "pending" }, {
      row._id,
      row.tenantId,
      row.eventType,
      row.aggregateType,
      row.aggregateId,
      row.payload,
      row.status,
    })
    assert.equal(0, tonumber(row.attempts))
    assert.is_true(tonumber(row.createdAt) >= before)
    assert.equal(row.createdAt, row.updatedAt)
    assert.is_nil(row.lastError)
    assert.is_nil(row.deliveredAt)
  end)

  it("flushes by itself when the oldest event is flush_ms old", function()
    local place = new_place()
    place:open():emit("a", "b", 1, {})
    support.wait_for("the flush", function()
      return #place:view() == 1
    end)
    assert.equal("default", place:view()[1].tenantId)
  end)

  it("flushes by itself when flush_events wait, and not before", function()
    local place = new_place()
    local box = place:open({ flush_ms = 3600000, flush_events = 10 })
    support.emit_many(box, 9)
    support.sleep(100)
    assert.equal(0, #place:view())
    assert.equal(9, box:pending_count())
    box:emit("a", "b", 1, {})
    support.wait_for("the flush", function()
      return #place:view() == 10
    end)
    assert.equal(10, box:pending_count())
  end)

  it("flushes on close, on leaving a <close> scope, and on collection", function()
    local place = new_place()
    local options = { flush_ms = 3600000, spool_dir = place.spool_dir }
    local box = assert(outbox.open(place.url, options))
    box:emit("a", "b", 1, {})
    assert.is_true(box:close())
    assert.is_true(box:close())
    assert.error_matches(function()
      box:emit("a", "b", 1, {})
    end, "closed")
    do
      local scoped <close> = assert(outbox.open(place.url, options))
      scoped:emit("a", "b", 2, {})
    end
    assert.equal(2, #place:view())
    assert(outbox.open(place.url, options)):emit("a", "b", 3, {})
    collectgarbage()
    collectgarbage()
    assert.equal(3, #place:view())
    assert.same({}, place:open():spools())
  end)

  it("stores a dedupe key once for each tenant, while it is retained", function()
    local place = new_place()
    local box, other = place:open({ flush_ms = 3600000 }), place:open()
    local once = { dedupe_key = "order-7" }
    local id = box:emit("a", "b", 1, { n = 1 }, nil, once)
    assert.equal(id, box:emit("a", "b", 1, { n = 2 }, nil, once))
    assert.equal(1, box:pending_count())
    assert(box:flush())
    assert.equal(id, other:emit("a", "b", 1, { n = 3 }, nil, once))
    assert.not_equal(id, other:emit("a", "b", 1, { n = 4 }, "acme", once))
    assert(other:flush())
    local events = support.collect(box, "all", "*")
    support.drain(box)
    assert.same({ 1, 4 }, support.pluck(events))

    assert.equal(2, box:cleanup(math.maxinteger))
    box:emit("a", "b", 1, { n = 5 }, nil, once)
    support.drain(box)
    assert.same({ 1, 4, 5 }, support.pluck(events))
  end)

  it("delays an event without holding up its aggregate", function()
    local box = new_place():open()
    local events = support.collect(box, "all", "*")
    local id = box:emit("a", "b", 1, { n = 1 }, nil, { delay_ms = 60000 })
    box:emit("a", "b", 1, { n = 2 })
    support.drain(box)
    support.advance(box, 30000)
    support.drain(box)
    assert.same({ 2 }, support.pluck(events))
    assert.equal("pending", box:get(id).status)
    support.advance(box, 30001)
    support.drain(box)
    assert.same({ 2, 1 }, support.pluck(events))
    assert.equal(1, events[2].attempt)
  end)

  it("compares names byte for byte", function()
    local box = new_place():open()
    local tenants = { "Acme", "acme", "acme ", "acmé", "'; DROP TABLE x; --\\", "😀", "$a.b\n" }
    local received = {}
    for n, tenant in ipairs(tenants) do
      received[n] = support.collect(box, tenant, "*", { tenant = tenant })
      box:emit(tenant, tenant, tenant, { n = n }, tenant)
    end
    assert(box:flush())
    assert.equal(1, box:pending_count("acme"))
    support.drain(box)
    for n, tenant in ipairs(tenants) do
      local event = received[n][1]
      assert.same({ n }, support.pluck(received[n]))
      assert.same(
        { tenant, tenant, tenant },
        { event.type, event.aggregate_type, event.aggregate_id }
      )
    end
  end)

  it("refuses or stores exactly each odd event among good ones", function()
    local box = new_place():open()
    local events = support.collect(box, "all", "*")
    local largest, longest = ("x"):rep(4 * 1024 * 1024 - 2), ("é"):rep(127) .. "x"
    support.emit_many(box, 30)
    for _, case in ipairs({
      { "tenant is longer than 255 bytes", "a", "b", 1, {}, ("t"):rep(300) },
      { "event_type has a NUL", "a\0", "b", 1, {} },
      { "aggregate_id has a NUL or invalid UTF-8", "a", "b", "\xff", {} },
      { "payload.text is not valid UTF-8", "a", "b", 1, { text = "\xc3" } },
      { "payload is larger than 4 MiB", "a", "b", 1, largest .. "x" },
    }) do
      assert.error_matches(function()
        box:emit(table.unpack(case, 2))
      end, case[1], nil, true)
    end
    box:emit("a", "b", 1, "nul\0byte\\\t\r\n")
    box:emit(longest, longest, longest, largest, longest)
    support.emit_many(box, 33)

    assert.same({ delivered = 65, failed = 0 }, support.drain(box))
    assert.equal("nul\0byte\\\t\r\n", events[31].payload)
    assert.is_true(events[32].payload == largest)
    assert.equal(longest, events[32].tenant)
  end)

  it("goes round its spool many times, with payloads of all sizes", function()
    local box = new_place():open()
    local sizes = {}
    assert(box:subscribe("all", "*", function(event)
      sizes[#sizes + 1] = #event.payload
    end))
    local expected = {}
    for n = 1, 60 do
      expected[n] = n * n * n * 13 % 3000000
      box:emit("a", "b", 1, ("x"):rep(expected[n]))
    end
    support.drain(box)
    assert.same(expected, sizes)
  end)
end)
