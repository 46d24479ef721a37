local outbox = require("outbox")
local support = require("spec.support")

local function gather(iterator)
  local items = {}
  for item in iterator do
    items[#items + 1] = item
  end
  return items
end

support.on_each_store("looking and mending", function(new_place)
  -- Events 1 to 6: "a" has given up on the even ones, and "b" on 6. 5 and 6 are acme's, and later.
  local function with_dead_letters()
    local box, state = new_place():open(), { broken = true }
    local function fails_on(divisor)
      return function(event)
        return not state.broken or event.payload.n % divisor ~= 0, outbox.permanent("no")
      end
    end
    state.a = support.collect(box, "a", "*", nil, fails_on(2))
    state.b = support.collect(box, "b", "*", nil, fails_on(6))
    state.ids = support.emit_many(box, 4)
    support.advance(box, 60000)
    for n = 5, 6 do
      state.ids[n] = box:emit("user:login", "user", n, { n = n }, "acme")
    end
    state.later = box:get(state.ids[5]).created_at
    support.drain(box)
    return box, state
  end

  it("lists dead letters, by filter", function()
    local box, state = with_dead_letters()
    local letters = gather(box:failures())
    assert.same({ 2, 4, 6, 6 }, support.pluck(letters))
    local last = letters[4]
    assert.same({ state.ids[6], "b", "no" }, { last.id, last.subscription, last.last_error })
    assert.same({ 6 }, support.pluck(gather(box:failures({ subscription = "b" }))))
    local filters = { { tenant = "acme" }, { type = "user:*" }, { since = state.later } }
    for _, filter in ipairs(filters) do
      assert.same({ 6, 6 }, support.pluck(gather(box:failures(filter))))
    end
  end)

  it("retries only the deliveries that gave up", function()
    local box, state = with_dead_letters()
    state.broken = false
    assert.equal(4, box:retry({}, { dry_run = true }))
    assert.equal(1, box:retry(state.ids[4]))
    assert.equal(0, box:retry(state.ids[1]))
    assert.equal("pending", box:get(state.ids[4]).status)
    assert.equal(2, box:retry({ subscription = "a" }))
    support.drain(box)
    assert.same({ 1, 2, 3, 4, 5, 6, 2, 4, 6 }, support.pluck(state.a))
    assert.same({ 6, 1 }, { #state.b, state.a[7].attempt })
    assert.equal("delivered", box:get(state.ids[4]).status)
    assert.equal("failed", box:get(state.ids[6]).status)
  end)

  it("discards dead letters, whose events can then be cleaned up", function()
    local box, state = with_dead_letters()
    assert.equal(2, box:discard(state.ids[6]))
    assert.equal("discarded", box:get(state.ids[6]).deliveries[1].status)
    assert.same({ 2, 4 }, support.pluck(gather(box:failures())))
    assert.equal(4, box:cleanup(math.maxinteger))
  end)

  it("replays retained events to one subscription", function()
    local box, state = with_dead_letters()
    state.broken = false
    assert.equal(2, box:replay("b", { tenant = "acme" }))
    assert.equal(4, box:replay("b"))
    assert.error_matches(function()
      box:replay("b", { subscription = "a" })
    end, "filter.subscription must be the one that is replayed")
    support.drain(box)
    assert.same({ 1, 2, 3, 4, 5, 6, 1, 2, 3, 4, 5, 6 }, support.pluck(state.b))
    assert.same({ 6, 0 }, { #state.a, #gather(box:failures({ subscription = "b" })) })
  end)

  it("counts events and deliveries", function()
    local box, state = with_dead_letters()
    assert(box:pause("b"))
    local id = box:emit("a", "b", 1, { n = 7 }, "acme")
    support.drain(box)
    box:emit("a", "b", 1, { n = 8 })
    local stats = box:stats()
    local a, b = table.unpack(stats.subscriptions)
    assert.same({ 2, 3, 3 }, { stats.pending, stats.delivered, stats.failed })
    assert.same({ "a", 1, 4, 3, false }, { a.name, a.pending, a.delivered, a.failed, a.paused })
    assert.same({ "b", 2, 5, 1, true }, { b.name, b.pending, b.delivered, b.failed, b.paused })
    assert.equal(box:get(id).created_at, b.oldest_pending_at)
    assert.is_true(a.served_at >= state.later)
    assert.same(
      { 2, 1, 0 },
      { box:pending_count(), box:pending_count("acme"), box:pending_count("x") }
    )
  end)

  it("pages through events by status", function()
    local box = with_dead_letters()
    box:emit("a", "b", 1, { n = 7 })
    assert(box:flush())
    local function numbers(options)
      return support.pluck(box:list(options).events)
    end
    local first = box:list({ limit = 4 })
    assert.same({ { 7, 6, 5, 4 }, true }, { support.pluck(first.events), first.more })
    assert.same({ 3, 2, 1 }, numbers({ cursor = first.cursor }))
    assert.same({ 6, 4, 2 }, numbers({ status = "failed" }))
    assert.same({ 1, 3, 5 }, numbers({ status = "delivered", order = "oldest" }))
    assert.same({ 7 }, numbers({ status = "pending" }))
    assert.same({ 6 }, numbers({ status = "failed", subscription = "b" }))
    assert.same({ 3 }, numbers({ aggregate_type = "entry", aggregate_id = 3 }))
  end)

  it("knows nothing of an unknown id", function()
    local box = with_dead_letters()
    assert.same({}, { box:get("0b7e4f4e-8a51-4d6c-9d3b-1f2a3b4c5d6e") })
    assert.same({}, { box:get("' OR 1=1 --") })
  end)

  it("cleans up by the time of delivery, never what is pending or failed", function()
    local place = new_place()
    local box = place:open()
    support.collect(
      box,
      "all",
      "*",
      { retry = { base_ms = 7200000, cap_ms = 7200000 } },
      function(event)
        local n = event.payload.n
        return n ~= 100 and n ~= 200, n == 100 and outbox.permanent() or nil
      end
    )
    local ids = support.emit_many(box, 300)
    box:process_batch(250)
    support.advance(box, 3600000)
    support.drain(box)
    local between = box:get(ids[300]).delivered_at - 1800000
    assert.equal(0, box:cleanup(between - 3600000))
    assert.equal(248, box:cleanup(between, { dry_run = true }))
    assert.equal(248, box:cleanup(os.date("!%Y-%m-%dT%H:%M:%SZ", between // 1000)))
    assert.equal(0, box:cleanup(between))
    assert.is_nil(box:get(ids[1]))
    assert.equal(50, box:cleanup(math.maxinteger))

    local rows, stats = place:view(), box:stats()
    assert.same({ 2, "failed", "pending" }, { #rows, rows[1].status, rows[2].status })
    assert.same({ 1, 0, 1 }, { stats.pending, stats.delivered, stats.failed })
    assert.equal(301, box:get(box:emit("a", "b", 1, {})).position)
  end)

  it("works through more dead letters than one page holds", function()
    local box = new_place():open({ log = function() end, retry = { attempts = 1 } })
    local broken = true
    for _, name in ipairs({ "a", "b", "c" }) do
      assert(box:subscribe(name, "*", function()
        return not broken
      end))
    end
    support.emit_many(box, 3000)
    assert.equal(9000, support.drain(box).failed)
    assert.equal(9000, #gather(box:failures()))
    broken = false
    assert.equal(9000, box:retry({}))
    assert.equal(9000, support.drain(box).delivered)
    assert.equal(3000, box:cleanup(math.maxinteger))
  end)
end)
