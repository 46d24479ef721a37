local outbox = require("outbox")
local receiver = require("spec.webhooks.receiver")
local support = require("spec.support")

local LIMIT = [[
  local function limit_descriptors(count)
    uv.os_unsetenv("LD_PRELOAD")
    assert(os.execute("prlimit --nofile=" .. count .. " --pid " .. math.tointeger(uv.os_getpid())))
  end
]]

local function count_distinct(requests, key_of)
  local seen, count = {}, 0
  for _, request in ipairs(requests) do
    count = count + (seen[key_of(request)] and 0 or 1)
    seen[key_of(request)] = true
  end
  return count
end

describe("the transport", function()
  it("keeps its connections, and has at most `concurrency` requests out", function()
    local box, shop = receiver.open(support.place()), receiver.start("return { delay_ms = 5 }")
    assert(box:webhook("shop", { url = shop.url, concurrency = 4 }))
    for _ = 1, 2 do
      support.emit_many(box, 30)
      assert.same({ delivered = 30, failed = 0 }, support.drain(box))
    end
    for _, request in ipairs(shop:requests()) do
      assert.is_true(request.unanswered <= 4 and request.connection <= 4)
    end
  end)

  it("sends one aggregate's events at once only if they need no order", function()
    local box = receiver.open(support.place())
    local ordered, unordered = receiver.start("return"), receiver.start("return")
    assert(box:webhook("ordered", { url = ordered.url }))
    assert(box:webhook("unordered", { url = unordered.url, ordered = false }))
    support.emit_many(box, 5, "a")
    receiver.serve_until(box, "the requests", function()
      return unordered:count() == 5 and ordered:count() > 0
    end)
    assert.same({ 1 }, ordered:numbers())
  end)

  it("fails while the receiver is gone, and is not troubled by the connection it left", function()
    local box, shop = receiver.open(support.place()), receiver.start()
    assert(box:webhook("shop", { url = shop.url }))
    support.emit_many(box, 1)
    assert.equal(1, support.drain(box).delivered)
    shop:stop()
    local id = support.emit_many(box, 1)[1]
    assert.equal(1, box:process_batch(1).failed)
    assert.matches("connect", box:get(id).last_error)
    receiver.start(nil, shop.port)
    support.advance(box, 1000)
    assert.same({ delivered = 1, failed = 0 }, support.drain(box))
  end)

  it("charges nothing when the receiver retires a kept connection under a request", function()
    local box = receiver.open(support.place())
    local shop = receiver.start([[
      return request.number % 2 == 1 and 204 or function(socket) socket:close() end]])
    assert(box:webhook("shop", { url = shop.url, concurrency = 1 }))
    support.emit_many(box, 20)
    assert.same({ delivered = 20, failed = 0 }, support.drain(box))
  end)

  for _, protocol in ipairs({ "HTTP/1.1", "HTTP/2.0" }) do
    it("speaks " .. protocol .. " over TLS, up to the largest payload", function()
      local shop = receiver.start()
      local url, ca_file = shop:behind_tls({ http2 = protocol == "HTTP/2.0" })
      local box = receiver.open(support.place(), { ca_file = ca_file })
      local secret = box:webhook("shop", { url = url })
      support.emit_many(box, 300)
      box:emit("entry:create", "entry", 0, ("x"):rep((4 << 20) - 2))
      assert.same({ delivered = 301, failed = 0 }, support.drain(box))
      local requests = shop:requests()
      assert.equal(301, #requests)
      for _, request in ipairs(requests) do
        assert.equal(protocol, request.headers.via:match("%S+"))
        assert.is_true(outbox.verify(secret, request.headers, request.body))
      end
      local connections = count_distinct(requests, function(request)
        return request.headers.via
      end)
      assert.is_true(connections <= (protocol == "HTTP/2.0" and 1 or 32))
    end)
  end

  it("refuses a certificate that it does not trust, or that is for another name", function()
    local place, shop = support.place(), receiver.start()
    local url = shop:behind_tls({})
    local misnamed, ca_file = shop:behind_tls({ name = "DNS:other.invalid" })
    local box, trusting = receiver.open(place), receiver.open(place, { ca_file = ca_file })
    assert(box:webhook("unknown", { url = url }))
    assert(box:webhook("misnamed", { url = misnamed }))
    assert.matches("certificate", box:test_webhook("unknown").error)
    assert.matches("certificate", trusting:test_webhook("unknown").error)
    assert.matches("subject name", trusting:test_webhook("misnamed").error)
    assert.equal(0, shop:count())
  end)

  it("finds its CA file after the host has changed its directory", function()
    local url, ca_file = receiver.start():behind_tls({})
    local program = [[
      assert(uv.chdir(%q))
      local box = open({ allow_networks = "127.0.0.1", ca_file = "certificate.pem" })
      assert(uv.chdir("/") and box:webhook("shop", { url = %q }))
      print(box:test_webhook("shop").status)]]
    assert.equal(
      "204\n",
      support.place():start(program:format(ca_file:match(".*/"), url)):succeed()
    )
  end)

  it("times out each request to a receiver that never finishes its handshake", function()
    local box, mute = receiver.open(support.place()), receiver.start("return")
    assert(box:webhook("shop", { url = mute.url:gsub("^http", "https"), timeout_ms = 100 }))
    support.emit_many(box, 10)
    assert.equal(10, box:process_batch(10).failed)
  end)

  it("charges nothing for a CA file that is of no use, and refuses one that is missing", function()
    local place, url = support.place(), receiver.start():behind_tls({})
    local ca_file = place.dir .. "/ca.pem"
    assert.error_matches(function()
      place:open({ ca_file = ca_file })
    end, "ca_file cannot be read")
    support.write_file(ca_file, "no certificate")
    local box = receiver.open(place, { ca_file = ca_file })
    assert(box:webhook("shop", { url = url }))
    support.emit_many(box, 1)
    assert.same({ delivered = 0, failed = 0 }, support.drain(box))
    assert.matches("CA file", receiver.subscription(box, "shop").note)
  end)

  for _, kind in ipairs({ "plain", "mapped" }) do
    it(
      ("serves a healthy %s endpoint with too few sockets for all that hang"):format(kind),
      function()
        local place, hanging, healthy = support.place(), receiver.start("return"), receiver.start()
        local program = LIMIT
          .. [[
        limit_descriptors(256)
        local box = open({ allow_networks = "127.0.0.1" })
        local map = %q == "mapped" and function(event) return event.payload end or nil
        local function emit(tenant)
          for n = 1, 100 do box:emit("entry:create", "entry", n, { n = n }, tenant) end
        end
        local function serve_until(condition)
          repeat assert(box:step()) uv.sleep(2) until condition()
        end
        assert(box:webhook("healthy", { url = %q, tenant = "healthy", map = map }))
        local hanging = { url = %q, tenant = "hanging", map = map, timeout_ms = 600000 }
        for n = 1, 20 do assert(box:webhook("hanging " .. n, hanging)) end
        emit("hanging")
        serve_until(function() return uv.fs_stat(%q).size > 0 end)
        emit("healthy")
        serve_until(function() return box:pending_count("healthy") == 0 end)
        print(box:stats().subscriptions[21].failed_attempts)
        die()]]
        local process =
          place:start(program:format(kind, healthy.url, hanging.url, hanging.dir .. "/requests"))
        process:wait()
        assert.same({ "0\n", 100 }, { process:output(), healthy:count() })
        assert.is_true(hanging:count() <= 32)
      end
    )
  end

  it("serves more endpoints than it has sockets", function()
    local place, shop = support.place(), receiver.start("return { delay_ms = 5 }")
    local program = LIMIT
      .. [[
      limit_descriptors(64)
      local box = open({ allow_networks = { "127.0.0.1" } })
      for n = 1, 100 do
        assert(box:webhook("shop " .. n, { url = ("http://shop-%%d.localhost:%d"):format(n) }))
      end
      for n = 1, 5 do box:emit("entry:create", "entry", n, {}) end
      assert(box:run({ idle_exit_ms = 0 }))
      print(box:stats().delivered)]]
    assert.same({ "5\n", 500 }, { place:start(program:format(shop.port)):succeed(), shop:count() })
  end)
end)
