local cjson = require("cjson")
local dkjson = require("dkjson")
local outbox = require("outbox")
local support = require("spec.support")

local function nested(depth)
  local value = outbox.array()
  for _ = 2, depth do
    value = { value }
  end
  return value
end

describe("a payload", function()
  it("arrives exactly", function()
    local box = support.place():open()
    local events = support.collect(box, "all", "*")
    local cases = {
      { math.maxinteger, "9223372036854775807" },
      { math.mininteger, "-9223372036854775808" },
      { (1 << 53) + 1, "9007199254740993" },
      { 0, "0" },
      { -7, "-7" },
      { 0.1 + 0.2, "0.30000000000000004" },
      { 42.0, "42.0" },
      { -0.0, "-0.0" },
      { 19.99, "19.99" },
      { 0.0001, "0.0001" },
      { 2.0 ^ 53, "9007199254740992.0" },
      { 1e100, "1e+100" },
      { outbox.array(), "[]" },
      { {}, "{}" },
      { outbox.null, "null" },
      { false, "false" },
      { { 1, outbox.null, { {} } }, "[1,null,[{}]]" },
      { { [""] = "" }, '{"":""}' },
      { 'é😀/\0\31"\\\n', [["é😀/\u0000\u001f\"\\\n"]] },
    }
    for _, case in ipairs(cases) do
      box:emit("a", "b", 1, case[1])
    end
    support.drain(box)
    for index, case in ipairs(cases) do
      local event = events[index]
      assert.equal(case[2], event.json)
      assert.same(case[1], event.payload)
      assert.equal(case[2], outbox.encode(event.payload))
    end
  end)

  it("is refused by the name of its field, and costs no other event", function()
    local box = support.place():open()
    local cycle = { child = {} }
    cycle.child.parent = cycle
    local wide = { ("x"):rep(1000) }
    for _ = 1, 60 do
      wide = { wide, wide }
    end
    local cases = {
      ["payload.data.tags[3] is NaN"] = { data = { tags = { 1, 2, 0 / 0 } } },
      ["payload[1] is infinite"] = { math.huge },
      ["payload.child.parent is part of a cycle"] = cycle,
      ["payload.gap is a sparse table"] = { gap = { 1, nil, 3 } },
      ["payload.zero is a sparse table"] = { zero = { [0] = 1 } },
      ["payload.huge is a sparse table"] = { huge = { [1 << 40] = 1 } },
      ["payload.both is a mixed table"] = { both = { 1, name = 2 } },
      ["payload.marked is a mixed table"] = { marked = outbox.array({ name = 2 }) },
      ["payload has a key that is a boolean"] = { [true] = 1 },
      ["payload has a key that is a float"] = { [1.5] = 1 },
      ['payload["a b"] is a function'] = { ["a b"] = print },
      ["payload.file is a userdata"] = { file = io.stdout },
      ["has a key that is not valid UTF-8"] = { ["\xed\xa0\x80"] = 1 },
      ["payload.proxy has __pairs"] = { proxy = setmetatable({}, { __pairs = next }) },
      ["is more than 200 levels deep"] = nested(201),
      ["payload is larger than 4 MiB"] = wide,
    }
    box:emit("a", "b", 1, nested(200))
    for message, payload in pairs(cases) do
      assert.error_matches(function()
        box:emit("a", "b", 1, payload)
      end, message, nil, true)
    end
    assert.error_matches(function()
      box:emit("a", "b", 1)
    end, "payload is nil")
    box:emit("a", "b", 1, {})
    local events = support.collect(box, "all", "*")
    support.drain(box)
    assert.same({ nested(200), {} }, { events[1].payload, events[2].payload, events[3] })
  end)

  it("may hold the markers of lua-cjson and dkjson", function()
    assert.equal("[null,null]", outbox.encode({ cjson.null, dkjson.null }))
    assert.equal("[[],{},null]", outbox.encode((dkjson.decode("[[],{},null]", 1, dkjson.null))))
    assert.equal("[[]]", dkjson.encode(outbox.decode("[[]]")))
  end)

  it("may be JSON text, which is checked and then kept as it is", function()
    local text = ' {"big": 123456789012345678901234567890, "e": "\\ud83d\\ude00"} '
    assert.equal("[" .. text .. "]", outbox.encode({ outbox.json(text) }))
    assert.same({ big = 1.2345678901234568e29, e = "😀" }, outbox.decode(text))
    for _, bad in ipairs({
      "",
      "{",
      "[1,]",
      "01",
      "NaN",
      "1e999",
      "{} {}",
      '1 "',
      "\f1",
      '"\\ud800"',
      '"\\udc00"',
      '"\xc0\x80"',
      "1\0",
      "\u{FEFF}1",
      ("["):rep(100000),
    }) do
      assert.error_matches(function()
        outbox.json(bad)
      end, "not valid JSON")
    end
    assert.error_matches(function()
      outbox.encode({ outbox.json(outbox.encode(nested(200))) })
    end, "200 levels")
  end)

  it("stays text inside an envelope", function()
    local envelope = outbox.decode_envelope('{"a":{"payload":1},"pay\\u006coad" : [ 1.50 ] ,"b":2}')
    assert.same({ { payload = 1 }, 2 }, { envelope.a, envelope.b })
    assert.equal("[ 1.50 ]", outbox.encode(envelope.payload))
    assert.same({ a = 1 }, outbox.decode_envelope('{"a":1}'))
    for problem, text in pairs({
      ["not a JSON object"] = '["payload"]',
      ["given twice"] = '{"a":null,"a":1}',
      ["200 levels"] = '{"payload":[' .. outbox.encode(nested(200)) .. "]}",
      ["surrogate"] = '{"payload":"\\ud800"}',
    }) do
      assert.error_matches(function()
        outbox.decode_envelope(text)
      end, problem)
    end
  end)

  it("keeps every bit of floats of everyday sizes", function()
    for n = 1, 20000 do
      local float = math.sin(n) * 10.0 ^ (n % 26 - 8)
      assert.equal(float, tonumber(outbox.encode(float)))
    end
  end)

  it("does not depend on the locale", function()
    local dir = support.scratch_dir()
    support.run("localedef -i de_DE -f ISO-8859-1 " .. dir .. "/de")
    local output = support
      .place()
      :start(
        [[
      assert(os.setlocale("de"))
      print(4.5, outbox.encode({ 4.5, 1 / 3, 1.5e300 }), outbox.decode("4.5") * 2 == 9)
    ]],
        { LOCPATH = dir, ASAN_OPTIONS = "detect_leaks=0" } -- glibc leaks its copy of LOCPATH
      )
      :succeed()
    assert.equal("4,5\t[4.5,0.3333333333333333,1.5000000000000001e+300]\ttrue\n", output)
  end)

  it("survives the round trip, whatever it is", function()
    math.randomseed(20)
    local function text()
      local characters = {}
      for index = 1, math.random(0, math.random(40)) do
        local code = math.random(0, ({ 0x7F, 0x7F, 0x7FF, 0x10FFFF })[math.random(4)])
        characters[index] = code >> 11 == 0x1B and 0xFFFD or code
      end
      return utf8.char(table.unpack(characters))
    end
    local function float()
      local number = string.unpack("d", string.pack("j", math.random(0)))
      return number - number == 0 and number or 0.0
    end
    local function value(depth)
      local kind = math.random(depth < 4 and 8 or 6)
      if kind < 7 then
        local decimal = math.random(-10 ^ 9, 10 ^ 9) / 10 ^ math.random(0, 25)
        local integer = math.random(0) >> math.random(0, 63)
        return (select(kind, text(), float(), decimal, integer, true, outbox.null))
      end
      local container = kind == 7 and outbox.array() or {}
      for index = 1, math.random(0, 6) do
        container[kind == 7 and index or text()] = value(depth + 1)
      end
      return container
    end
    local function identical(a, b)
      if type(a) ~= "table" or type(b) ~= "table" then
        return a == b and math.type(a) == math.type(b)
      end
      for _, side in ipairs({ a, b }) do
        for key in pairs(side) do
          if not identical(a[key], b[key]) then
            return false
          end
        end
      end
      return getmetatable(a) == getmetatable(b)
    end
    for _ = 1, 5000 do
      local original = value(math.random(2, 4))
      local json = outbox.encode(original)
      assert(identical(original, outbox.decode(json)), json)
    end
  end)

  it("keeps long text whole across the writer's slices", function()
    for offset = 4090, 4100 do
      local text = ("x"):rep(offset) .. '😀"\n' .. ("é\1"):rep(5000)
      assert.is_true(text == cjson.decode(outbox.encode(text)))
    end
  end)

  it("can be emitted by a finalizer in the middle of another emit", function()
    local box = support.place():open()
    local finalized = 0
    local finalizer = {
      __gc = function()
        finalized = finalized + 1
        box:emit("a", "b", 1, outbox.decode('{"n":[0]}'))
      end,
    }
    for n = 1, 3000 do
      setmetatable({}, finalizer)
      box:emit("a", "b", 1, { n = setmetatable({ n }, {}) })
    end
    collectgarbage()
    local events, sum = support.collect(box, "all", "*"), 0
    support.drain(box)
    for _, event in ipairs(events) do
      sum = sum + event.payload.n[1]
    end
    assert.same({ 3000, 6000, 3000 * 3001 // 2 }, { finalized, #events, sum })
  end)
end)
