local command = require("spec.ops.command")
local receiver = require("spec.webhooks.receiver")
local support = require("spec.support")

local ALLOW = "--allow-network=127.0.0.1/32"
local EVENT = '{"type":"entry:create","aggregate_type":"entry","aggregate_id":1,"payload":{"n":1}}'

support.on_each_store("outbox webhook", function(new_place)
  it("adds one that a worker then serves, and shows the receiver's reply", function()
    local place, server =
      new_place(), receiver.start('return { status = 500, body = "out of stock" }')
    local options =
      { "--event", "entry:create=post.created", "--header", "X-Key: hush", "--attempts", "1" }
    local added = command.json(place, "webhook", "add", "shop", server.url, table.unpack(options))
    command.feed(place, EVENT, "emit")
    command.output(place, "worker", "--drain", ALLOW)

    local request = server:requests()[1]
    assert.equal("hush", request.headers["x-key"])
    assert.matches('"post.created"', request.body)
    local shown = command.output(place, "show", command.json(place, "list")[1].id)
    assert.matches("with HTTP 500\n.*| out of stock\n", shown)
    local listed = command.output(place, "webhook", "list")
      .. command.output(place, "webhook", "list", "--json")
    assert.matches("\nshop +http://127", listed)
    assert.is_nil(listed:find(added.secret, 1, true) or listed:find("hush"))

    command.output(place, "webhook", "remove", "shop")
    assert.equal("[]\n", command.output(place, "webhook", "list", "--json"))
  end)
end)

describe("outbox webhook", function()
  it("does not show a secret that a replacement keeps", function()
    local add = { support.place(), "webhook", "add", "shop", "http://127.0.0.1:1/", "--replace" }
    assert.matches("whsec_", command.output(table.unpack(add)))
    assert.equal("Saved the webhook shop.\n", command.output(table.unpack(add)))
  end)

  it("tests, and rotates the secret in two steps", function()
    local place, server = support.place(), receiver.start()
    local saved = "\u{FEFF}" .. receiver.SECRET .. "\r\n"
    local output =
      command.feed(place, saved, "webhook", "add", "shop", server.url, "--secret-file", "-")
    assert.equal("Saved the webhook shop.\n", output)
    local function signers(...)
      assert.matches(
        "^Delivered after .*HTTP 204",
        command.output(place, "webhook", "test", "shop", ALLOW)
      )
      local request, verdicts = table.remove(server:requests()), {}
      for index, secret in ipairs({ ... }) do
        verdicts[index] = require("outbox").verify(secret, request.headers, request.body) and true
          or false
      end
      return verdicts
    end
    assert.same({ true }, signers(receiver.SECRET))
    local new = command.json(place, "webhook", "rotate", "shop").secret
    assert.same({ true, true }, signers(receiver.SECRET, new))
    command.output(place, "webhook", "rotate", "shop", "--finish")
    assert.same({ false, true }, signers(receiver.SECRET, new))
    local newest = command.json(place, "webhook", "rotate", "shop", "--now").secret
    assert.same({ false, true }, signers(new, newest))
  end)

  it("sends no test to an address that is not allowed", function()
    local place, server = support.place(), receiver.start()
    command.output(place, "webhook", "add", "shop", server.url)
    local _, status, errors = command.run(place, "webhook", "test", "shop")
    assert.same({ 5, 0 }, { status, server:count() })
    assert.matches("--allow-network", errors, 1, true)
  end)

  it("overwrites only when told to, and never one that has a map", function()
    local place, url = support.place(), receiver.start().url
    local box = place:open()
    assert(box:webhook("plain", { url = url }))
    assert(box:webhook("redacted", { url = url, map = function() end }))
    assert.equal(2, (select(2, command.run(place, "webhook", "add", "plain", url .. "/new"))))
    assert.equal(2, (select(2, command.run(place, "webhook", "add", "redacted", url, "--replace"))))
    command.output(place, "webhook", "add", "plain", url .. "/new", "--replace")
    assert.same({ url .. "/new", true }, { box:webhooks()[1].url, box:webhooks()[2].mapped })
  end)
end)
