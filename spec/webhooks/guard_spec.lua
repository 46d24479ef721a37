local outbox = require("outbox")
local receiver = require("spec.webhooks.receiver")
local support = require("spec.support")

-- The ranges are tested as a pure function: nothing is resolved, and no socket is opened.
describe("the address guard", function()
  local function judge(allow_networks)
    local box = support.place():open({ allow_networks = allow_networks })
    return function(address)
      return box._core:refusal(address) or "allowed"
    end
  end

  local IPV4 = {
    loopback = "127.0.0.0 127.0.0.1 127.255.255.255",
    private = "10.0.0.0 10.255.255.255 172.16.0.0 172.31.255.255 192.168.0.0 192.168.255.255",
    ["link-local"] = "169.254.0.0 169.254.255.255",
    shared = "100.64.0.0 100.127.255.255",
    multicast = "224.0.0.0 239.255.255.255",
    reserved = [[0.0.0.0 0.255.255.255 192.0.0.0 192.0.0.255 192.0.2.1 192.88.99.1 198.18.0.0
      198.19.255.255 198.51.100.1 203.0.113.1 240.0.0.0 255.255.255.255]],
    allowed = [[1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 128.0.0.0
      169.253.255.255 169.255.0.0 172.15.255.255 172.32.0.0 192.0.1.0 192.167.255.255 192.169.0.0
      198.17.255.255 198.20.0.0 223.255.255.255]],
  }

  local IPV6 = {
    loopback = "::1",
    private = "fc00:: fdff:ffff::1",
    ["link-local"] = "fe80::1 febf:ffff::1",
    multicast = "ff00:: ff02::1",
    reserved = [[:: ::2 ::1.0.0.1 ::ffff:0:1.0.0.1 64:ff9b:1::1 100::1 1fff::1 2001::1 2001:1ff::1
      2001:db8::1 3fff::1 4000:: fec0::1]],
    allowed = "2000:: 2001:200:: 2001:db9:: 2003:: 3ffe::1",
  }

  it("knows each IPv4 range to its edges, also inside an IPv6 address", function()
    local kind_of = judge()
    for kind, addresses in pairs(IPV4) do
      for address, a, b, c, d in addresses:gmatch("((%d+)%.(%d+)%.(%d+)%.(%d+))") do
        local six_to_four = ("2002:%02x%02x:%02x%02x::1"):format(a, b, c, d)
        local forms = { address, "::ffff:" .. address, "64:ff9b::" .. address, six_to_four }
        for _, form in ipairs(forms) do
          assert.equal(kind, kind_of(form), form)
        end
      end
    end
  end)

  it("knows the IPv6 ranges", function()
    local kind_of = judge()
    for kind, addresses in pairs(IPV6) do
      for address in addresses:gmatch("%S+") do
        assert.equal(kind, kind_of(address), address)
      end
    end
  end)

  it("lets through what is in allow_networks, and no more", function()
    local kind_of = judge({ "10.1.2.3/23", "127.0.0.1", "fd00:1::/32" })
    for address in ("10.1.2.0 10.1.3.255 ::ffff:10.1.2.1 127.0.0.1 fd00:1:ffff::1"):gmatch("%S+") do
      assert.equal("allowed", kind_of(address), address)
    end
    for address in ("10.1.1.255 10.1.4.0 64:ff9b::10.1.2.1 127.0.0.2 ::1 fd00:2::"):gmatch("%S+") do
      assert.not_equal("allowed", kind_of(address), address)
    end
    assert.same({ "allowed", "loopback" }, { judge("::/0")("::1"), judge("::/0")("127.0.0.1") })
    assert.same(
      { "loopback", "allowed" },
      { judge("0.0.0.0/0")("::1"), judge("0.0.0.0/0")("10.0.0.1") }
    )
    assert.equal("loopback", judge({})("127.0.0.1"))
  end)

  it("refuses a range that it cannot read", function()
    local url = support.place().url
    local texts =
      { "", "localhost", "10.0.0/8", "10.0.0.0/", "10.0.0.0/33", "10.0.0.0/-1", "::/129" }
    for _, text in ipairs({ "10.0.0.0/8 ", "10.0.0.0/8\0", ("1"):rep(99), table.unpack(texts) }) do
      assert.error_matches(function()
        outbox.open(url, { allow_networks = { "::1", text } })
      end, "allow_networks[2] must be an address, or a range", nil, true)
    end
  end)

  it("judges the address that is connected to, however the URL spells it", function()
    local place, shop = support.place(), receiver.start()
    local guarded, allowed = place:open(), receiver.open(place)
    for _, host in ipairs({ "localhost", "127.1", "2130706433", "0x7f.0.0.1" }) do
      assert(guarded:webhook(host, { url = ("http://%s:%d/"):format(host, shop.port) }))
      local test, verdict = guarded:test_webhook(host), guarded:check_webhook(host)
      assert.same(
        { false, true, false, true },
        { test.ok, test.blocked, verdict.ok, verdict.blocked }
      )
      assert.matches("is a loopback address", test.error)
      assert.matches("is a loopback address", verdict.problem)
    end
    assert(guarded:webhook("mapped", { url = "http://[::ffff:127.0.0.1]:" .. shop.port }))
    assert.is_true(guarded:test_webhook("mapped").blocked)
    assert.equal("loopback", guarded:check_webhook("mapped").addresses[1].blocked)
    assert.equal(0, shop:count())

    assert.is_true(allowed:check_webhook("localhost").ok)
    assert.is_true(allowed:test_webhook("localhost").ok)
  end)

  it("is not bypassed by a proxy in the environment", function()
    local place, shop, proxy = support.place(), receiver.start(), receiver.start()
    local env = { http_proxy = proxy.url, ALL_PROXY = proxy.url, no_proxy = "", NO_PROXY = "" }
    local program = [[
      local box = open({ allow_networks = "127.0.0.1" })
      assert(box:webhook("shop", { url = %q }))
      assert(box:test_webhook("shop").ok)]]
    place:start(program:format(shop.url), env):succeed()
    assert.same({ 1, 0 }, { shop:count(), proxy:count() })
  end)
end)
