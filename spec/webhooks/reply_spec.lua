local receiver = require("spec.webhooks.receiver")
local support = require("spec.support")

describe("a reply", function()
  -- Makes one attempt. Returns the delivery, the box, and the event's id.
  local function attempt(shop, options)
    local box = receiver.open(support.place())
    options = options or {}
    options.url, options.retry = shop.url, options.retry or { base_ms = 2000 }
    assert(box:webhook("shop", options))
    local id = box:emit("entry:create", "entry", 1, {})
    assert.equal(1, box:process_batch(1).processed)
    return box:get(id).deliveries[1], box, id
  end

  local function wait_of(delivery)
    return delivery.next_attempt_at - delivery.history[#delivery.history].failed_at
  end

  it("succeeds only with 2xx", function()
    local shop = receiver.start("return tonumber(request.headers['x-status'])")
    for _, status in ipairs({ 200, 202, 299, 300, 304, 400, 404, 500 }) do
      local delivery = attempt(shop, { headers = { ["X-Status"] = tostring(status) } })
      assert.equal(status < 300 and "delivered" or "pending", delivery.status)
      assert.equal(status >= 300 and "HTTP " .. status or nil, delivery.last_error)
    end
  end)

  it("that redirects fails, names the target, and is not followed", function()
    local second = receiver.start()
    for _, status in ipairs({ 301, 302, 307 }) do
      local behaviour = "return { status = %d, headers = { Location = %q } }"
      local delivery = attempt(receiver.start(behaviour:format(status, second.url .. "/new")))
      local expected = "HTTP %d: a redirect to %s/new, which is not followed"
      assert.equal(expected:format(status, second.url), delivery.last_error)
    end
    assert.equal(0, second:count())
  end)

  it("with Retry-After gets the longer of that and the backoff, up to the cap", function()
    local shop = receiver.start([[
      local status, wait = request.headers["x-reply"]:match("(%d+) (.*)")
      return { status = tonumber(status), headers = { ["Retry-After"] = wait } }]])
    local function date(seconds)
      return os.date("!%a, %d %b %Y %H:%M:%S GMT", os.time() + seconds)
    end
    for _, status in ipairs({ "429 ", "503 " }) do
      local function wait_after(header)
        return wait_of(
          (
            attempt(
              shop,
              { headers = { ["X-Reply"] = status .. header }, retry = { base_ms = 20000 } }
            )
          )
        )
      end
      assert.near(30000, wait_after("30"), 100)
      assert.near(120000, wait_after(date(120)), 30000)
      assert.near(300000, wait_after("999999999"), 100)
      for _, header in ipairs({ "3", "-1", "junk", date(-120) }) do
        assert.near(20000, wait_after(header), 100, header)
      end
    end
  end)

  it("that fails is retried for three days by the schedule of Standard Webhooks", function()
    local delivery, box, id = attempt(receiver.start("return 422"), { retry = "standard_webhooks" })
    for _, seconds in ipairs({ 5, 300, 1800, 7200, 18000, 36000, 50400, 72000, 86400 }) do
      assert.near(seconds * 1000, wait_of(delivery), 100)
      support.advance(box, seconds * 1000 + 100)
      support.drain(box)
      delivery = box:get(id).deliveries[1]
    end
    assert.same({ "failed", 10 }, { delivery.status, delivery.attempts })
  end)

  it("that never comes fails at the timeout, which is 15 s by default", function()
    local shop = receiver.start("return")
    local delivery, box = attempt(shop, { timeout_ms = 100 })
    assert.matches("time", delivery.last_error)
    assert.is_nil(delivery.history[1].http_status)
    assert.is_true(delivery.history[1].duration_ms >= 99)
    assert(box:webhook("shop", { url = shop.url }))
    assert.equal(15000, box:webhooks()[1].timeout_ms)
  end)

  it("that never ends is cut off, and its status decides", function()
    local endless = [[
      return function(socket)
        local function more(problem) return problem or socket:write((%q):rep(1000), more) end
        socket:write(%q, more)
      end]]
    local patient = { timeout_ms = 600000 }
    local body = receiver.start(endless:format("more", "HTTP/1.1 200 OK\r\n\r\n"))
    assert.equal("delivered", attempt(body, patient).status)
    local headers = receiver.start(endless:format("More: 1\r\n", "HTTP/1.1 500 No\r\n"))
    assert.equal("HTTP 500", attempt(headers, patient).last_error)
  end)

  it("that is not HTTP, or not final, fails", function()
    for _, text in ipairs({ "", "200 OK\r\n\r\n", "HTTP/1.1 100 Continue\r\n\r\n" }) do
      local behaviour = "return function(socket) socket:write(%q) socket:shutdown() end"
      local delivery = attempt(receiver.start(behaviour:format(text)))
      assert.same({ "pending", 1 }, { delivery.status, delivery.attempts })
    end
  end)

  it("that refuses one event is no outage, however many it refuses", function()
    local box = receiver.open(support.place())
    assert(
      box:webhook("shop", { url = receiver.start("return 422").url, retry = { attempts = 1 } })
    )
    support.emit_many(box, 200)
    assert.same({ delivered = 0, failed = 200 }, support.drain(box))
  end)

  it("with Retry-After also spaces the probes of an outage", function()
    local box = receiver.open(support.place())
    local shop = receiver.start("return { status = 429, headers = { ['Retry-After'] = '200' } }")
    assert(box:webhook("shop", { url = shop.url }))
    support.emit_many(box, 200)
    assert.is_true(support.drain(box).failed < 100)
    support.advance(box, 100000)
    assert.equal(0, support.drain(box).failed)
    support.advance(box, 101000)
    assert.equal(1, support.drain(box).failed)
  end)

  it("is an outage if it fails, even among events that a map leaves out", function()
    local box, shop = receiver.open(support.place()), receiver.start("return 502")
    local function every_other(event)
      return event.payload.n % 2 == 0 and event.payload or nil
    end
    assert(box:webhook("shop", { url = shop.url, map = every_other, concurrency = 1 }))
    support.emit_many(box, 400)
    support.drain(box)
    assert.is_true(shop:count() < 100)
    assert.matches("seems to be down", receiver.subscription(box, "shop").note)
  end)
end)
