local command = require("spec.ops.command")
local outbox = require("outbox")
local support = require("spec.support")
local uv = require("luv")

local function line(payload, more)
  local text = '{"type":"entry:create","aggregate_type":"entry","aggregate_id":7,"payload":%s%s}'
  return text:format(payload, more or "")
end

local function payloads(place)
  local texts = {}
  for index, event in ipairs(place:open():list({ order = "oldest", limit = 100 }).events) do
    texts[index] = event.json
  end
  return texts
end

support.on_each_store("outbox emit", function(new_place)
  it("keeps payloads exactly as they are written", function()
    local place, lines = new_place(), {}
    local texts = {
      '{"z":9223372036854775807,"a":9007199254740993,"u":18446744073709551615}',
      "[0.30000000000000004, 42.0, 1.10, 1e2, -0]",
      '{"list":[],"object":{},"nothing":null,"payload":{"payload":1}}',
      '"quotes \\" and \\\\\\\\ and },[: and \\u0000 é"',
      "null",
      "false",
      ("["):rep(200) .. ("]"):rep(200),
    }
    for index, text in ipairs(texts) do
      lines[index] = line(" " .. text .. " ")
    end
    assert.equal("Stored 7 events.\n", (command.feed(place, table.concat(lines, "\n"), "emit")))
    assert.same(texts, payloads(place))
  end)
end)

describe("outbox emit", function()
  it("reads a file as people save it", function()
    local place = support.place()
    local text = "\u{FEFF}"
      .. line(1)
      .. "\r\n\r\n  \t\r\n\u{FEFF}"
      .. line(2)
      .. "  \n\n"
      .. line(3)
    support.write_file(place.dir .. "/events.jsonl", text)
    assert.equal("Stored 3 events.\n", command.output(place, "emit", place.dir .. "/events.jsonl"))
    assert.same({ "1", "2", "3" }, payloads(place))
  end)

  it("takes a tenant, a dedupe key and a delay", function()
    local place = support.place()
    local box = place:open()
    local events = support.collect(box, "s", "*")
    local keyed = line(1, ',"tenant":"acme","dedupe_key":"k"')
    local lines = { keyed, keyed, line(2, ',"delay_ms":600000'), line(3, ',"tenant":null') }
    command.feed(place, table.concat(lines, "\n"), "emit")
    support.drain(box)
    assert.same({ 2, 1 }, { #events, box:pending_count() })
    assert.same(
      { "acme", "default", "7" },
      { events[1].tenant, events[2].tenant, events[1].aggregate_id }
    )
  end)

  local MIXED = table.concat({ line(1), "", line("{oops}"), line(4), "[]", line(6) }, "\n")

  it("stops at a bad line, and says what it stored", function()
    local place = support.place()
    local output, status, errors = command.feed(place, MIXED, "emit")
    assert.same({ "Stored 1 event, and nothing from line 3 on.\n", 4 }, { output, status })
    assert.matches("^outbox: line 3: not valid JSON: at byte 7%d", errors)
    assert.same({ "1" }, payloads(place))
  end)

  it("checks all lines with --dry-run, and skips bad ones with --keep-going", function()
    local place = support.place()
    local output, status = command.feed(place, MIXED, "emit", "--dry-run", "--json")
    local tally = outbox.decode(output)
    assert.same(
      { 4, 3, 3, 5 },
      { status, tally.emitted, tally.errors[1].line, tally.errors[2].line }
    )
    assert.is_nil((uv.fs_stat(place.url)))
    output, status = command.feed(place, MIXED, "emit", "--keep-going")
    assert.same({ "Stored 3 events, and skipped 2 bad lines.\n", 4 }, { output, status })
    assert.same({ "1", "4", "6" }, payloads(place))
  end)

  it("names what is wrong with a line", function()
    local cases = {
      { '{"aggregate_type":"a","aggregate_id":1,"payload":1}', "type is missing" },
      { '{"type":"t","aggregate_type":"a","aggregate_id":1}', "payload is missing" },
      { line(1, ',"tennant":"acme"'), 'the field "tennant" is unknown' },
      { line(1, ',"payload":2'), 'the field "payload" is given twice' },
      { line(1):gsub("7", "7.5") .. "", "aggregate_id must be a string or an integer, not 7.5" },
      {
        line(1):gsub("7", "9007199254740993.0") .. "",
        "aggregate_id must be a string or an integer",
      },
      { line(1, ',"tenant":""'), "tenant must not be empty" },
      { line('"caf\xe9"'), "not valid JSON: at byte 80, a NUL or invalid UTF-8" },
      { line(1) .. line(2), "trailing garbage" },
      { '"text"', "each line must be one whole JSON object" },
      { "[\n" .. line(1) .. "\n]", "each line must be one whole JSON object" },
      { line(1) .. "\r" .. line(2), "ended by LF or CRLF" },
      { line('"' .. ("x"):rep(4 << 20) .. '"'), "it is larger than 4 MiB" },
    }
    for _, case in ipairs(cases) do
      local _, status, errors = command.feed(support.place(), case[1], "emit")
      assert.equal(4, status)
      assert.matches(case[2], errors, 1, true)
    end
  end)

  it("takes a payload at the size limit, and refuses a line that never ends", function()
    local place, largest = support.place(), '"' .. ("x"):rep((4 << 20) - 2) .. '"'
    assert.equal("Stored 1 event.\n", (command.feed(place, line(largest), "emit")))
    assert.is_true(command.output(place, "list", "--json"):find(largest, 1, true) ~= nil)
    local _, status, errors = command.run(place, "emit", "--keep-going", "/dev/zero")
    assert.same({ 4, "outbox: line 1: it is longer than 5 MiB\n" }, { status, errors })
  end)

  it("fails under DISABLE_OUTBOX", function()
    support.setenv("DISABLE_OUTBOX", "true")
    local output, status = command.feed(support.place(), line(1), "emit")
    assert.same({ "Stored 0 events, and nothing from line 1 on.\n", 1 }, { output, status })
  end)
end)
