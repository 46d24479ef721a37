local outbox = require("outbox")
local receiver = require("spec.webhooks.receiver")
local support = require("spec.support")

describe("an endpoint", function()
  local place, box, shop
  before_each(function()
    place, shop = support.place(), receiver.start()
    box = receiver.open(place)
  end)

  local function signatures()
    assert(box:test_webhook("shop").ok)
    local request = shop:requests()[shop:count()]
    return request, select(2, request.headers["webhook-signature"]:gsub("v1,", ""))
  end

  it("gets a secret of its own, and keeps it when it is registered again", function()
    local secret = box:webhook("shop", { url = shop.url })
    assert.matches("^whsec_" .. ("[%w+/]"):rep(43) .. "=$", secret)
    assert.equal(secret, place:open():webhook("shop", { url = shop.url .. "/moved" }))
    assert.not_equal(secret, box:webhook("other", { url = shop.url }))
    assert.equal(receiver.SECRET, box:webhook("shop", { url = shop.url, secret = receiver.SECRET }))
  end)

  it("signs with its old secrets too, until they are dropped", function()
    local old = box:webhook("shop", { url = shop.url })
    local new = box:rotate_secret("shop")
    assert.equal(new, box:webhook("shop", { url = shop.url }))
    local request, count = signatures()
    assert.equal(2, count)
    assert.is_true(outbox.verify(old, request.headers, request.body))
    assert.is_true(outbox.verify(new, request.headers, request.body))

    assert.equal(new, box:rotate_secret("shop", { drop_old = true }))
    request, count = signatures()
    assert.same({ 1, true }, { count, outbox.verify(new, request.headers, request.body) })

    assert.equal(old, box:rotate_secret("shop", { secret = old, keep_old = false }))
    request, count = signatures()
    assert.same({ 1, true }, { count, outbox.verify(old, request.headers, request.body) })
  end)

  it("is served by its new definition as soon as that changes", function()
    assert(box:webhook("shop", { url = shop.url .. "/old" }))
    box:emit("entry:create", "entry", 1, { n = 1 })
    support.drain(box)
    assert(place:open():webhook("shop", { url = shop.url .. "/new" }))
    box:emit("entry:create", "entry", 1, { n = 2 })
    support.drain(box)
    assert.same({ { 1 }, { 2 } }, { shop:numbers("/old"), shop:numbers("/new") })
  end)

  it("sends events under the names that it is given, with its own headers", function()
    assert(box:webhook("shop", {
      url = shop.url:gsub("//", "//ada:p%%40ss@") .. "/in?key=1",
      events = { "user:*", ["entry:create"] = "post.created" },
      headers = { ["X-Team"] = "blue", ["User-Agent"] = "cms/1" },
    }))
    for _, event_type in ipairs({ "entry:create", "entry:delete", "user:login" }) do
      box:emit(event_type, "entry", 1, {})
    end
    assert.same({ delivered = 2, failed = 0 }, support.drain(box))
    local first, second = table.unpack(shop:requests())
    assert.equal("post.created", outbox.decode(first.body).type)
    assert.equal("user:login", outbox.decode(second.body).type)
    assert.same({ "/in?key=1", "blue" }, { first.path, first.headers["x-team"] })
    assert.same({ "cms/1" }, { first.head:lower():match("user%-agent: (%S+)") })
    assert.equal("Basic YWRhOnBAc3M=", first.headers.authorization)
  end)

  it("fails an attempt whose map fails, and sends nothing of it", function()
    local results = {
      function()
        error("no such field")
      end,
      outbox.permanent,
      function()
        return 0 / 0
      end,
    }
    assert(box:webhook("shop", {
      url = shop.url,
      map = function(event)
        return results[event.payload.n]("never")
      end,
    }))
    local ids = support.emit_many(box, 3)
    assert.same({ delivered = 0, failed = 3 }, support.drain(box))
    assert.matches("no such field", box:get(ids[1]).last_error)
    assert.same({ "failed", "never" }, { box:get(ids[2]).status, box:get(ids[2]).last_error })
    assert.matches("the map's result", box:get(ids[3]).last_error)
    assert.equal(0, shop:count())
  end)

  it("can be tested without storing anything", function()
    local grumpy = receiver.start([[return { status = 400, body = "bad\xff" }]])
    assert(box:webhook("shop", { url = grumpy.url, tenant = "acme", format = "sveltycms" }))
    local test = box:test_webhook("shop")
    assert.same({ false, 400, "HTTP 400" }, { test.ok, test.status, test.error })
    assert.same({ "bad\u{FFFD}", false }, { test.reply, test.blocked })
    local body = outbox.decode(grumpy:requests()[1].body)
    assert.same({ "outbox.test", "acme", test.id }, { body.event, body.tenantId, body.deliveryId })
    assert.equal(0, box:stats().emitted)
  end)

  it("is not found under a handler's name, or an unknown one", function()
    support.collect(box, "index", "*")
    for _, method in ipairs({ box.test_webhook, box.check_webhook, box.rotate_secret }) do
      assert.equal("not_found", select(3, method(box, "index")))
      assert.equal("not_found", select(3, method(box, "nobody")))
    end
    assert.equal("conflict", select(3, box:webhook("index", { url = shop.url })))
    assert.same({}, box:webhooks())
  end)

  it("refuses bad options by name, without showing their values", function()
    for problem, options in pairs({
      ["url must be a string"] = { url = false },
      ["url must start with http:// or https://"] = { url = "ftp://ada:hunter2@127.0.0.1/" },
      ["url must start with http"] = { url = "127.0.0.1/hunter2" },
      ["url is not valid"] = { url = shop.url .. "/hunter2\r\nX: 1" },
      ["url is not valid: "] = { url = "http://ada:hunter2@" },
      ["url must have its host in ASCII"] = { url = "http://bücher.localhost/" },
      ["url must not hold a control"] = { url = "http://ada:hunter2%0A@127.0.0.1/" },
      ["secret must be whsec_ followed by base64"] = { secret = "hunter2!" },
      ["secret[2] must be UTF-8"] = { secret = { receiver.SECRET, "hunter2\xff" } },
      ["headers.X-Key must not hold a line break"] = { headers = { ["X-Key"] = "hunter2\nA: 1" } },
      ["headers.X-Key must not be blank"] = { headers = { ["X-Key"] = "  " } },
      ["headers has a key that is not"] = { headers = { ["Key: hunter2\r\nB"] = "1" } },
      ["headers's key must be a string"] = { headers = { "Key: hunter2" } },
      ["headers.Content-Length is set by"] = { headers = { ["Content-Length"] = "0" } },
      ["headers.Webhook-Id is set by"] = { headers = { ["Webhook-Id"] = "1" } },
      ['events["entry:*"] names a pattern'] = { events = { ["entry:*"] = "entry" } },
      ["events must not be an empty list"] = { events = {} },
      ['retry must be a table or "standard_webhooks"'] = { retry = "forever" },
    }) do
      options.url = options.url == nil and shop.url or options.url
      local registered, message = pcall(box.webhook, box, "shop", options)
      assert.is_false(registered, problem)
      assert.matches("webhook: options." .. problem, message, nil, true)
      assert.not_matches("hunter2", message)
    end
    assert.same({}, box:webhooks())
  end)

  it("keeps what is confidential out of listings, errors and logs, even if it is echoed", function()
    local echo = receiver.start(([[
      local headers = { Location = request.path }
      return { status = 302, headers = headers, body = "hunter2 %s " .. request.head }
    ]]):format(receiver.SECRET))
    assert(box:webhook("shop", {
      url = echo.url:gsub("//", "//ada:hunter2@") .. "/in?token=sesame-hunter2&flag",
      secret = receiver.SECRET,
      headers = { ["X-Key"] = "Token swordfish" },
      retry = { attempts = 1 },
    }))
    local id = box:emit("entry:create", "entry", 1, {})
    support.drain(box)
    local listed, attempt = box:webhooks()[1], box:get(id).deliveries[1].history[1]
    assert.equal(echo.url:gsub("//", "//***@") .. "/in?token=***&***", listed.url)
    assert.same({ { "X-Key" }, 1 }, { listed.headers, listed.secrets })
    assert.matches("X-Key: ***", attempt.detail, nil, true)

    local test, view = box:test_webhook("shop"), place:view()
    local all = outbox.encode({ listed, attempt, test, view, place.log, box:stats() })
    local basic = echo:requests()[1].headers.authorization:match("%S+$")
    for _, secret in ipairs({ "hunter2", "swordfish", "sesame", basic, receiver.SECRET:sub(7) }) do
      assert.not_matches(secret, all, nil, true)
    end
  end)
end)
