local instant = require("outbox.instant")
local outbox = require("outbox")
local receiver = require("spec.webhooks.receiver")
local support = require("spec.support")

local SECRET = receiver.SECRET
local KEY_IN_HEX = "31f290f6bf06298aab4f08d43c3f082cf648a362da2da4b0"

-- By the openssl command, so that the sender is not judged by its own code.
local function hmac(key_option, text, encoding)
  local path = support.scratch_dir() .. "/signed"
  support.write_file(path, text)
  local digest = ("dgst -sha256 -mac HMAC -macopt %s "):format(support.quote(key_option))
  local output = encoding == "hex" and "-r " .. path or "-binary " .. path .. " | base64"
  return receiver.openssl(digest .. output):match("%S+")
end

describe("outbox.verify", function()
  local BODY, SENT = '{"test": 2432232314}', { now = 1614265330000 }
  local SIGNATURE = "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="

  local function headers(changes)
    local all = {
      ["webhook-id"] = "msg_p5jXN8AQM9LWM0D4loKWxJek",
      ["Webhook-Timestamp"] = "1614265330",
      ["WEBHOOK-SIGNATURE"] = SIGNATURE,
    }
    for name, value in pairs(changes or {}) do
      all[name] = value or nil
    end
    return all
  end

  it("accepts the published vector, among other signatures and secrets", function()
    assert.is_true(outbox.verify(SECRET, headers(), BODY, SENT))
    assert.is_true(outbox.verify(SECRET:sub(7) .. "\n", headers(), BODY, SENT))
    assert.is_true(outbox.verify({ "whsec_b3RoZXI", SECRET }, headers(), BODY, SENT))
    local several = headers({ ["WEBHOOK-SIGNATURE"] = "v1a,abc " .. SIGNATURE .. " v1,AAAA" })
    assert.is_true(outbox.verify(SECRET, several, BODY, SENT))
  end)

  it("refuses a change to anything that is signed", function()
    local mismatch = { nil, "no signature matches", "invalid" }
    assert.same(mismatch, { outbox.verify(SECRET, headers(), BODY .. " ", SENT) })
    assert.same(mismatch, { outbox.verify("whsec_b3RoZXI=", headers(), BODY, SENT) })
    for _, change in ipairs({
      { ["webhook-id"] = "msg_other" },
      { ["Webhook-Timestamp"] = "1614265331" },
      { ["WEBHOOK-SIGNATURE"] = "" },
      { ["WEBHOOK-SIGNATURE"] = SIGNATURE:sub(1, -3) },
      { ["WEBHOOK-SIGNATURE"] = "v2" .. SIGNATURE:sub(3) },
    }) do
      assert.same(mismatch, { outbox.verify(SECRET, headers(change), BODY, SENT) })
    end
    local _, message = outbox.verify(SECRET, headers({ ["webhook-id"] = false }), BODY, SENT)
    assert.equal("the header webhook-id is missing", message)
  end)

  it("refuses a request that is more than five minutes old, or early", function()
    local function verify_at(offset_ms, tolerance_ms)
      local options = { now = SENT.now + offset_ms, tolerance_ms = tolerance_ms }
      return outbox.verify(SECRET, headers(), BODY, options)
    end
    assert.is_true(verify_at(300000))
    assert.is_true(verify_at(300001, 400000))
    assert.is_nil((verify_at(300001)))
    assert.is_nil((verify_at(-300001)))
    assert.matches("timestamp", select(2, outbox.verify(SECRET, headers(), BODY)))
  end)

  it("raises for a secret that is none", function()
    for _, secret in ipairs({ "whsec_", "not base64!", "whsec_AA=A", "whsec_AAAAA" }) do
      assert.has_error(function()
        outbox.verify(secret, headers(), BODY, SENT)
      end, "verify: secret must be whsec_ followed by base64")
    end
  end)
end)

describe("a request", function()
  -- Delivers one event, which fails once. Returns both requests, and the event.
  local function send_twice(options, event_type)
    local box = receiver.open(support.place())
    local shop = receiver.start("return request.number == 1 and 500 or 200")
    options.url = shop.url
    assert(box:webhook("shop", options))
    local id = box:emit(event_type or "entry:create", "entry", 1, { n = 1 }, "acme")
    support.drain(box)
    support.advance(box, 1000)
    support.drain(box)
    assert.equal(2, shop:count())
    return shop:requests(), box:get(id)
  end

  it("follows Standard Webhooks, with one signature for each secret", function()
    local requests, event = send_twice({ secret = { "whsec_bmV3ZXI=", SECRET .. "\r\n" } })
    for _, request in ipairs(requests) do
      local body = '{"type":"entry:create","timestamp":"%s","data":{"n":1}}'
      assert.equal(body:format(instant.format(event.created_at)), request.body)
      assert.equal("application/json", request.headers["content-type"])
      assert.equal(event.id, request.headers["webhook-id"])
      local timestamp = request.headers["webhook-timestamp"]
      assert.near(os.time(), tonumber(timestamp), 60)
      local signed = table.concat({ event.id, timestamp, request.body }, ".")
      local newer, older = hmac("key:newer", signed), hmac("hexkey:" .. KEY_IN_HEX, signed)
      assert.equal(("v1,%s v1,%s"):format(newer, older), request.headers["webhook-signature"])
    end
  end)

  it("can have the format of SveltyCMS, with one delivery id for all attempts", function()
    local events = { ["entry:create"] = "post:create" }
    local requests, event = send_twice({ format = "sveltycms", secret = "raw!", events = events })
    for _, request in ipairs(requests) do
      local body, headers = outbox.decode(request.body), request.headers
      assert.same({
        event = "post:create",
        timestamp = body.timestamp,
        payload = { n = 1 },
        webhookId = "shop",
        deliveryId = event.id,
        tenantId = "acme",
      }, body)
      assert.equal("post:create", headers["x-sveltycms-event"])
      assert.equal(event.id, headers["x-sveltycms-delivery"])
      assert.equal(
        tostring(instant.parse(body.timestamp) // 1000),
        headers["x-sveltycms-timestamp"]
      )
      assert.equal(
        "sha256=" .. hmac("key:raw!", request.body, "hex"),
        headers["x-sveltycms-signature"]
      )

      assert.is_true(outbox.verify("raw!", headers, request.body, { format = "sveltycms" }))
      headers["x-sveltycms-timestamp"] = tostring(os.time() + 3600)
      local replayed = { format = "sveltycms", now = (os.time() + 3600) * 1000 }
      assert.is_nil((outbox.verify("raw!", headers, request.body, replayed)))
    end
  end)

  it("is not split by a line break in the event's type", function()
    local event_type = 'é"\r\nX-Forged: 1\r\n\r\nPOST /\n'
    local request = send_twice({ format = "sveltycms" }, event_type)[1]
    assert.equal('é"%0D%0AX-Forged: 1%0D%0A%0D%0APOST /%0A', request.headers["x-sveltycms-event"])
    assert.is_nil(request.headers["x-forged"])
    assert.equal(event_type, outbox.decode(request.body).event)
  end)
end)
