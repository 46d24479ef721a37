local outbox = require("outbox")
local receiver = require("spec.webhooks.receiver")
local support = require("spec.support")

local function sorted(numbers)
  table.sort(numbers)
  return numbers
end

support.on_each_store("a webhook", function(new_place)
  it("is kept in the store, and served by any worker", function()
    local place, shop = new_place(), receiver.start()
    local admin = place:open()
    local secret = assert(admin:webhook("shop", { url = shop.url .. "/in", events = "entry:*" }))
    local id = admin:emit("entry:create", "entry", 1, { n = math.maxinteger, text = "é\0" })
    admin:emit("user:login", "user", 1, {})
    assert(admin:close())

    local worker = receiver.open(place)
    assert.same({ processed = 1, delivered = 1, failed = 0 }, worker:process_batch())
    local request = shop:requests()[1]
    assert.same(
      { "POST", "/in", id },
      { request.method, request.path, request.headers["webhook-id"] }
    )
    assert.same({ n = math.maxinteger, text = "é\0" }, outbox.decode(request.body).data)
    assert.is_true(outbox.verify(secret, request.headers, request.body))
    assert.equal("delivered", worker:get(id).status)
  end)

  it("for one tenant never gets another's event, even after it changes hands", function()
    local box, shop = receiver.open(new_place()), receiver.start()
    assert(box:webhook("acme", { url = shop.url .. "/acme", tenant = "acme" }))
    assert(box:webhook("all", { url = shop.url .. "/all" }))
    for n, tenant in ipairs({ "acme", "Acme", "acme ", "default", "acme" }) do
      box:emit("entry:create", "entry", 1, { n = n }, tenant)
    end
    support.drain(box)
    assert.same({ 1, 5 }, shop:numbers("/acme"))
    assert.same({ 1, 2, 3, 4, 5 }, sorted(shop:numbers("/all")))

    assert(box:pause("acme"))
    box:emit("entry:create", "entry", 1, { n = 6 }, "acme")
    support.drain(box)
    assert(box:webhook("acme", { url = shop.url .. "/globex", tenant = "globex" }))
    assert(box:resume("acme"))
    box:emit("entry:create", "entry", 1, { n = 7 }, "globex")
    support.drain(box)
    assert.same({ 7 }, shop:numbers("/globex"))
  end)

  it("keeps each aggregate's order across a retry, and holds back no other", function()
    local box = receiver.open(new_place())
    local shop = receiver.start([[
      return request.body:find('"n":2}') and not flag("mended") and 422 or { delay_ms = 5 }]])
    assert(box:webhook("shop", { url = shop.url, retry = { base_ms = 60000 } }))
    support.emit_many(box, 5, "a")
    box:emit("entry:create", "entry", "b", { n = 6 })
    support.drain(box)
    assert.same({ 1, 2, 6 }, sorted(shop:numbers()))

    shop:raise("mended")
    support.advance(box, 60000)
    support.drain(box)
    assert.same({ 2, 3, 4, 5 }, { table.unpack(shop:numbers(), 4) })
  end)

  it("records each attempt at a huge reply with NUL and broken UTF-8, up to the limit", function()
    local box = receiver.open(new_place())
    local shop = receiver.start([[
      return { status = 500, body = "no\0\xff" .. ("x"):rep(8 << 20), delay_ms = 20 }]])
    assert(box:webhook("shop", { url = shop.url, retry = { attempts = 3, base_ms = 60000 } }))
    local id = box:emit("entry:create", "entry", 1, {})
    for _ = 1, 4 do
      support.drain(box)
      support.advance(box, 300000)
    end
    local event = box:get(id)
    assert.same({ "failed", 3, "HTTP 500" }, { event.status, event.attempts, event.last_error })
    assert.same({ 3, 3 }, { shop:count(), #event.deliveries[1].history })
    for _, attempt in ipairs(event.deliveries[1].history) do
      assert.equal(500, attempt.http_status)
      assert.equal("no\u{FFFD}\u{FFFD}" .. ("x"):rep(1020), attempt.detail)
      assert.is_true(attempt.duration_ms >= 15)
    end
  end)

  it("gets everything once, beside one that hangs and one that fails", function()
    local box = receiver.open(new_place())
    local hanging, failing = receiver.start("return"), receiver.start("return 500")
    local healthy = receiver.start()
    assert(box:webhook("hanging", { url = hanging.url, timeout_ms = 600000 }))
    assert(box:webhook("failing", { url = failing.url }))
    assert(box:webhook("healthy", { url = healthy.url }))
    support.emit_many(box, 300)
    receiver.serve_until(box, "the healthy webhook", function()
      return receiver.subscription(box, "healthy").delivered == 300
    end)
    assert.same(support.range(1, 300), sorted(healthy:numbers()))
    hanging:await(32)
    failing:await(1)
    assert.equal(32, hanging:count())
    assert.equal(300, box:pending_count())
  end)

  it("is paused by 410, and loses nothing", function()
    local place, shop = new_place(), receiver.start("return flag('back') and 204 or 410")
    local box = receiver.open(place)
    assert(box:webhook("shop", { url = shop.url, retry = { attempts = 1 } }))
    support.emit_many(box, 3, "a")
    assert.same({ delivered = 0, failed = 1 }, support.drain(box))
    local stats = receiver.subscription(box, "shop")
    assert.same({ true, 3, 0 }, { stats.paused, stats.pending, stats.failed })
    assert.equal("paused by the receiver: HTTP 410", stats.note)
    assert.equal("warn", place:logged("paused by the receiver")[1].level)

    shop:raise("back")
    assert(box:resume("shop"))
    support.advance(box, 10)
    assert.same({ delivered = 3, failed = 0 }, support.drain(box))
    assert.same({ 1, 1, 2, 3 }, shop:numbers())
    assert.is_nil(receiver.subscription(box, "shop").note)
  end)

  it("is only probed while its receiver is down, and resumes by itself", function()
    local place, shop = new_place(), receiver.start("return flag('up') and 204 or 503")
    local box = receiver.open(place)
    assert(box:webhook("shop", { url = shop.url }))
    support.emit_many(box, 10000)
    for _ = 1, 120 do
      support.drain(box)
      support.advance(box, 5000)
    end
    assert.matches("seems to be down.*HTTP 503", receiver.subscription(box, "shop").note)
    assert.equal(1, #place:logged("seems to be down"))
    assert.is_true(shop:count() < 100)

    shop:raise("up")
    support.advance(box, 60000)
    support.drain(box)
    local stats = box:stats()
    assert.same({ 10000, 0, 0 }, { stats.delivered, stats.failed, stats.pending })
    assert.is_nil(stats.subscriptions[1].note)
  end)

  it("stays pending and uncharged with a worker that may not reach it", function()
    local place, shop = new_place(), receiver.start()
    local guarded = place:open()
    assert(guarded:webhook("shop", { url = shop.url, retry = { attempts = 1 } }))
    local ids = support.emit_many(guarded, 40)
    assert.same({ processed = 0, delivered = 0, failed = 0 }, guarded:process_batch())
    assert.same({ "pending", 0 }, { guarded:get(ids[1]).status, guarded:get(ids[1]).attempts })
    assert.matches("127.0.0.1 is a loopback address", receiver.subscription(guarded, "shop").note)
    assert.equal("warn", place:logged("allow_networks")[1].level)
    assert.equal(0, shop:count())

    assert.same({ delivered = 40, failed = 0 }, support.drain(receiver.open(place)))
    assert.is_nil(receiver.subscription(guarded, "shop").note)
  end)

  it("with a map is served only by a worker that has the map", function()
    local place, shop = new_place(), receiver.start()
    local box, other = receiver.open(place), receiver.open(place)
    local function redact(event)
      return event.payload.n ~= 2 and { n = event.payload.n } or nil
    end
    assert(box:webhook("shop", { url = shop.url, map = redact }))
    for n = 1, 3 do
      box:emit("entry:create", "entry", 1, { n = n, email = "private" })
    end
    assert(box:flush())
    assert.same({ delivered = 0, failed = 0 }, support.drain(other))
    assert.same({ delivered = 3, failed = 0 }, support.drain(box))
    assert.same({ 1, 3 }, shop:numbers())
    assert.same({ n = 1 }, outbox.decode(shop:requests()[1].body).data)
  end)
end)
