local outbox = require("outbox")
local support = require("spec.support")

support.on_each_store("delivery", function(new_place)
  it("hands a handler the event, which it may keep", function()
    local place = new_place()
    local box = place:open()
    local events = support.collect(box, "index", "entry:*")
    local id = box:emit("entry:create", "entry", 42, { tags = { "a" } }, "acme")
    assert.same({ processed = 1, delivered = 1, failed = 0 }, box:process_batch())
    local stored, row = box:get(id), place:view()[1]
    assert(box:close())

    assert.same({ tags = { "a" } }, events[1].payload)
    assert.same({
      id = id,
      type = "entry:create",
      aggregate_type = "entry",
      aggregate_id = "42",
      tenant = "acme",
      created_at = stored.created_at,
      attempt = 1,
      json = '{"tags":["a"]}',
      payload = { tags = { "a" } },
    }, events[1])
    assert.same({ "delivered", "delivered" }, { stored.status, row.status })
    assert.equal(stored.delivered_at, tonumber(row.deliveredAt))
    assert.equal(stored.updated_at, tonumber(row.updatedAt))
  end)

  it("routes by pattern and tenant, each event once", function()
    local box = new_place():open()
    local exact = support.collect(box, "exact", "entry:create")
    local several = support.collect(box, "several", { "entry:*", "entry:create", "user:login" })
    local acme = support.collect(box, "acme", "*", { tenant = "acme" })
    box:emit("entry:create", "entry", 1, { n = 1 })
    box:emit("entry:created", "entry", 1, { n = 2 }, "acme")
    box:emit("user:login", "user", 1, { n = 3 })
    local unmatched = box:emit("entry", "entry", 1, { n = 4 })
    support.drain(box)
    assert.same({ 1 }, support.pluck(exact))
    assert.same({ 1, 2, 3 }, support.pluck(several))
    assert.same({ 2 }, support.pluck(acme))
    assert.equal("delivered", box:get(unmatched).status)
  end)

  it("makes at most `limit` deliveries in a batch, and holds no lease afterwards", function()
    local place = new_place()
    local box, other = place:open(), place:open()
    local events, others = support.collect(box, "all", "*"), support.collect(other, "all", "*")
    support.emit_many(box, 200)
    assert.equal(50, box:process_batch().processed)
    assert.equal(7, other:process_batch(7).processed)
    assert.equal(143, box:pending_count())
    assert.equal(143, box:process_batch(1000).processed)
    assert.same(support.range(51, 57), support.pluck(others))
    assert.equal(193, #events)
  end)

  it("serves each of many subscriptions with like names", function()
    local box, calls = new_place():open(), 0
    for index = 1, 120 do
      assert(box:subscribe("s" .. index, "*", function()
        calls = calls + 1
      end))
    end
    support.emit_many(box, 3)
    support.drain(box)
    assert.same({ 360, 0 }, { calls, box:pending_count() })
  end)

  it("shares small batches among subscriptions", function()
    local box = new_place():open()
    local first, second = support.collect(box, "a", "*"), support.collect(box, "b", "*")
    support.emit_many(box, 20)
    for _ = 1, 10 do
      assert.equal(1, box:process_batch(1).processed)
    end
    assert.same({ 5, 5 }, { #first, #second })
  end)

  it("retries after 1, 2, 4 and 8 seconds, then logs a dead letter", function()
    local place = new_place()
    local box = place:open()
    local events = support.collect(box, "index", "*", nil, function(event)
      error("down " .. event.attempt, 0)
    end)
    local id = box:emit("a", "b", 1, {})
    assert.same({ processed = 1, delivered = 0, failed = 1 }, box:process_batch())
    for attempt, wait_ms in ipairs({ 1000, 2000, 4000, 8000 }) do
      local event = box:get(id)
      local delivery = event.deliveries[1]
      assert.same({ "pending", attempt }, { event.status, event.attempts })
      assert.near(wait_ms, delivery.next_attempt_at - delivery.history[attempt].failed_at, 250)
      assert.equal(0, box:process_batch().processed)
      support.advance(box, wait_ms)
      assert.equal(1, box:process_batch().failed)
    end
    support.advance(box, 3600000)
    assert.equal(0, box:process_batch().processed)

    local event, row = box:get(id), place:view()[1]
    assert.same({ "failed", 5, "down 5" }, { event.status, event.attempts, event.last_error })
    assert.same({ "failed", 5, "down 5" }, { row.status, tonumber(row.attempts), row.lastError })
    assert.is_nil(row.deliveredAt)
    assert.matches("deliver_spec.lua", event.deliveries[1].history[5].detail)
    assert.equal(5, #events)
    assert.equal(0, box:pending_count())
    local lines = place:logged("dead letter")
    assert.equal(1, #lines)
    assert.same({ subscription = "index", id = id }, lines[1].fields)
  end)

  it("tells failure from success by what a handler returns", function()
    local box = new_place():open()
    local cases = {
      { nil, n = 0 },
      { nil, n = 1 },
      { 0, n = 1 },
      { true, "ignored", n = 2 },
      { false, n = 1, error = "the handler returned false" },
      { nil, "no route", n = 2, error = "no route" },
      { nil, { message = "a table" }, n = 2, error = "a table" },
      { false, "bad \xff\0", n = 2, error = "bad \u{FFFD}\u{FFFD}" },
      { nil, outbox.permanent("never"), n = 2, error = "never", status = "failed" },
      { outbox.permanent("nor this"), n = 1, error = "nor this", status = "failed" },
    }
    support.collect(box, "all", "*", nil, function(event)
      local case = cases[event.payload.n]
      return table.unpack(case, 1, case.n)
    end)
    local ids = support.emit_many(box, #cases)
    assert.same({ processed = 10, delivered = 4, failed = 6 }, box:process_batch())
    for n, case in ipairs(cases) do
      local event = box:get(ids[n])
      assert.equal(case.error, event.last_error)
      assert.equal(case.status or case.error and "pending" or "delivered", event.status)
    end
  end)

  it("heeds retry_after, a schedule, and jitter", function()
    local box = new_place():open()
    local function fail(event)
      error(event.type == "after" and outbox.retry_after(90000, "later") or "no")
    end
    assert(box:subscribe("after", "after", fail))
    assert(box:subscribe("listed", "listed", fail, { retry = { schedule_ms = { 70000 } } }))
    assert(box:subscribe("jitter", "entry:*", fail, { retry = { base_ms = 100000, jitter = 0.5 } }))
    local after, listed = box:emit("after", "b", 1, {}), box:emit("listed", "b", 1, {})
    local jittered = support.emit_many(box, 30)
    support.drain(box)
    local function wait_of(id)
      local delivery = box:get(id).deliveries[1]
      return delivery.next_attempt_at - delivery.history[1].failed_at
    end
    assert.near(90000, wait_of(after), 250)
    assert.near(70000, wait_of(listed), 250)
    local waits = {}
    for n, id in ipairs(jittered) do
      waits[n] = wait_of(id)
    end
    table.sort(waits)
    assert.is_true(waits[1] > 49000 and waits[30] < 101000 and waits[30] - waits[1] > 10000)
    support.advance(box, 70000)
    support.drain(box)
    assert.equal("failed", box:get(listed).status)
  end)

  it("holds back only the aggregate that awaits a retry", function()
    local box = new_place():open({ retry = { base_ms = 60000 } })
    local healthy, delivered = false, {}
    support.collect(box, "all", "*", nil, function(event)
      assert(healthy or event.payload.n ~= 1)
      delivered[#delivered + 1] = event.payload.n
    end)
    for n, aggregate in ipairs({ "a", "b", "a", "b" }) do
      box:emit("t", "entry", aggregate, { n = n })
    end
    support.drain(box)
    local held = box:emit("t", "entry", "a", { n = 5 })
    box:emit("t", "entry", "a", { n = 6 }, "another tenant")
    box:emit("t", "user", "a", { n = 7 })
    support.drain(box)
    assert.same({ 2, 4, 6, 7 }, delivered)
    assert.same({ true, 0 }, { box:get(held).deliveries[1].held, box:get(held).attempts })

    healthy = true
    support.advance(box, 60000)
    box:emit("t", "entry", "a", { n = 8 })
    support.drain(box)
    assert.same({ 2, 4, 6, 7, 1, 3, 5, 8 }, delivered)
  end)

  it("releases an aggregate at a dead letter, and never holds an unordered one", function()
    local box = new_place():open({ retry = { attempts = 2, base_ms = 60000 } })
    local function fail_first(event)
      return event.payload.n ~= 1
    end
    local ordered = support.collect(box, "ordered", "*", nil, fail_first)
    local unordered = support.collect(box, "unordered", "*", { ordered = false }, fail_first)
    support.emit_many(box, 3, "same")
    support.drain(box)
    assert.same({ { 1 }, { 1, 2, 3 } }, { support.pluck(ordered), support.pluck(unordered) })
    support.advance(box, 60000)
    support.drain(box)
    assert.same({ 1, 1, 2, 3 }, support.pluck(ordered))
  end)

  it("serves many subscriptions with short and long queues, and counts them truly", function()
    local box, seen, wanted = new_place():open(), {}, {}
    for tenant = 1, 30 do
      seen[tenant], wanted[tenant] =
        support.collect(box, "s" .. tenant, "*", { tenant = "t" .. tenant }), {}
    end
    local everything = support.collect(box, "everything", "*")
    local function emit_and_deliver(first, limit)
      for n = first, first + 499 do
        local tenant = math.random(math.random(30))
        box:emit("t", "entry", 1, { n = n }, "t" .. tenant)
        table.insert(wanted[tenant], n)
      end
      assert(box:process_batch(limit))
      assert.equal(box:stats().pending, box:pending_count())
    end
    for round, limit in ipairs({ 40, 300, 1000, 7 }) do
      emit_and_deliver(round * 500 - 499, limit)
    end
    assert(box:pause("everything"))
    support.drain(box)
    assert.same(
      { 2000 - #everything, 2000 - #everything },
      { box:pending_count(), box:stats().pending }
    )
    assert(box:resume("everything") and box:run({ idle_exit_ms = 0 }))
    for tenant = 1, 30 do
      assert.same(wanted[tenant], support.pluck(seen[tenant]))
    end
    assert.same({ 2000, 0 }, { #everything, box:stats().pending })
  end)

  it("keeps each aggregate in order through random failures and batch sizes", function()
    local box = new_place():open({ retry = { attempts = 3, base_ms = 1 } })
    math.randomseed(7)
    local last, finished = {}, 0
    support.collect(box, "all", "*", { lanes = 3 }, function(event)
      local succeeds = math.random() > 0.25
      if succeeds or event.attempt == 3 then
        local previous = last[event.aggregate_id] or 0
        last[event.aggregate_id] = previous + 1 == event.payload.n and event.payload.n or -1
        finished = finished + 1
      end
      return succeeds
    end)
    local emitted = {}
    for _ = 1, 1500 do
      local aggregate = tostring(math.random(math.random(40)))
      emitted[aggregate] = (emitted[aggregate] or 0) + 1
      box:emit("t", "entry", aggregate, { n = emitted[aggregate] })
      if math.random(30) == 1 then
        assert(box:process_batch(math.random(40)))
      end
    end
    assert(box:run({ idle_exit_ms = 100 }))
    assert.same(emitted, last)
    assert.same({ 1500, 0 }, { finished, box:pending_count() })
  end)

  it("neither delays nor repeats one subscription for another's sake", function()
    local box = new_place():open({ retry = { attempts = 2 } })
    local healthy = support.collect(box, "healthy", "*")
    local paused = support.collect(box, "paused", "*")
    support.collect(box, "broken", "*", nil, error)
    assert(box:pause("paused"))
    local ids = support.emit_many(box, 5)
    support.drain(box)
    support.advance(box, 1000)
    support.drain(box)
    assert.same({ 5, 0, "pending" }, { #healthy, #paused, box:get(ids[1]).status })

    assert(box:resume("paused"))
    support.drain(box)
    local event, statuses = box:get(ids[1]), {}
    for _, delivery in ipairs(event.deliveries) do
      statuses[delivery.subscription] = delivery.status
    end
    assert.same({ 5, 5, "failed" }, { #healthy, #paused, event.status })
    assert.same({ broken = "failed", healthy = "delivered", paused = "delivered" }, statuses)
  end)

  it("goes on with other subscriptions while a handler has yielded", function()
    local box = new_place():open()
    local quick = support.collect(box, "quick", "*")
    local patient = support.collect(box, "patient", "*", nil, function()
      while #quick < 20 do
        coroutine.yield()
      end
    end)
    support.emit_many(box, 20)
    assert(box:run({ idle_exit_ms = 0 }))
    assert.same(support.range(1, 20), support.pluck(patient))
    assert.equal(0, box:pending_count())
  end)

  it("passes a handler's yield on to the coroutine that called process_batch", function()
    local box = new_place():open()
    support.collect(box, "all", "*", nil, function()
      return coroutine.yield("waiting") == "go on"
    end)
    box:emit("a", "b", 1, {})
    local batch = coroutine.wrap(box.process_batch)
    assert.equal("waiting", batch(box))
    assert.equal(1, batch("go on").delivered)
  end)

  it("lets a handler emit, and stop the loop with the rest left free", function()
    local box = new_place():open()
    local events = support.collect(box, "all", "*", nil, function(event)
      if event.payload.n == 1 then
        box:emit("a", "b", 1, { n = 11 })
      elseif event.payload.n == 3 then
        box:stop()
      end
    end)
    support.emit_many(box, 10)
    assert.is_true(box:run())
    assert.same({ 3, 0 }, { #events, box:stats().subscriptions[1].workers })
    assert.is_true(box:run({ idle_exit_ms = 0 }))
    assert.same(support.range(1, 11), support.pluck(events))
  end)

  it("serves only the handlers that are registered in the worker", function()
    local place = new_place()
    local first, second = place:open(), place:open()
    local a, b = support.collect(first, "a", "*"), support.collect(second, "b", "*")
    local id = first:emit("a", "b", 1, {})
    support.drain(first)
    assert.same({ 1, 0, "pending" }, { #a, #b, first:get(id).status })
    support.drain(second)
    assert.same({ 1, 1, "delivered" }, { #a, #b, first:get(id).status })
  end)

  it("fails a broken row from the intake table with its reason, and delivers the rest", function()
    local place = new_place()
    local box = place:open()
    local events = support.collect(box, "all", "*")
    local row = { eventType = "t", aggregateType = "entry", aggregateId = "1", payload = '{"n":' }
    place:insert_intake(row)
    for n = 1, 10 do
      row.payload = ('{"n": %d}'):format(n)
      place:insert_intake(row)
    end
    assert.equal(11, box:pending_count())
    assert.is_true(box:run({ idle_exit_ms = 50 }))

    assert.same(support.range(1, 10), support.pluck(events))
    assert.same({ '{"n": 1}', "default" }, { events[1].json, events[1].tenant })
    local letter = box:failures()()
    assert.matches("not valid JSON", letter.last_error)
    assert.same({ '{"n":', 1, 0 }, { letter.json, letter.attempts, box:pending_count() })
  end)

  it("takes in a repeated id once", function()
    local place = new_place()
    local box = place:open()
    local events = support.collect(box, "all", "*")
    local id = "0b7e4f4e-8a51-4d6c-9d3b-1f2a3b4c5d6e"
    for n = 1, 3 do
      local payload = ('{"n":%d}'):format(n)
      place:insert_intake({
        _id = id,
        eventType = "t",
        aggregateType = "a",
        aggregateId = "1",
        payload = payload,
      })
      if n > 1 then
        support.drain(box)
      end
    end
    assert.same({ 1 }, support.pluck(events))
    assert.equal(id, events[1].id)
  end)

  it("reaches a ready event on the first poll, whatever has failed or waits ahead", function()
    local box = new_place():open({ log = function() end })
    local events = support.collect(box, "all", "*", nil, function(event)
      if event.type ~= "ready" then
        return nil, event.payload.n % 2 == 0 and outbox.permanent() or outbox.retry_after(3600000)
      end
    end)
    support.emit_many(box, 10000)
    assert.equal(10000, support.drain(box).failed)
    box:emit("ready", "entry", "fresh", {})
    assert.same({ processed = 1, delivered = 1, failed = 0 }, box:process_batch())
    support.advance(box, 3600000)
    box:emit("ready", "entry", "fresher", {})
    assert.same({ processed = 50, delivered = 1, failed = 49 }, box:process_batch())
    assert.equal(10051, #events)
  end)
end)
