local support = require("spec.support")

local MEMORY_KIB, CPU_SECONDS = 256 << 10, 5

local PRELUDE = [[
local outbox = require("outbox")
local box <close> = assert(outbox.open(%q, { log = function() end }))
local huge = ("x"):rep(32 << 20)
local function nest(levels, wrap)
  local value = 1
  for _ = 1, levels do value = wrap(value) end
  return value
end
]]

-- The caps end the process, so no clock is needed to tell that it was quick.
local function capped(command)
  local caps = "ulimit -d %d && ulimit -t %d && "
  return support.shell(caps:format(MEMORY_KIB, CPU_SECONDS) .. command)
end

local function run_capped(place, code)
  local path = place.dir .. "/program.lua"
  support.write_file(path, PRELUDE:format(place.url) .. code)
  local output, status = capped(support.quote(support.lua) .. " " .. support.quote(path))
  assert(status == 0, output:sub(1, 1000))
  return output
end

local TOO_LARGE, TOO_DEEP = "larger than 4 MiB", "more than 200 levels deep"

describe("under caps on memory and time #uninstrumented", function()
  for _, case in ipairs({
    { "box:emit(huge, 'a', 1, {})", "event_type is longer than 255 bytes" },
    { "box:emit('a', huge, 1, {})", "aggregate_type is longer than 255 bytes" },
    { "box:emit('a', 'a', huge, {})", "aggregate_id is longer than 255 bytes" },
    { "box:emit('a', 'a', 1, {}, huge)", "tenant is longer than 255 bytes" },
    { "box:emit('a', 'a', 1, huge)", TOO_LARGE },
    { "box:emit('a', 'a', 1, { [huge] = 1 })", TOO_LARGE },
    { "box:emit('a', 'a', 1, ('\\1'):rep((4 << 20) - 2))", TOO_LARGE },
    { "box:emit('a', 'a', 1, nest(100, function(v) return { v, v } end))", TOO_LARGE },
    { "box:emit('a', 'a', 1, nest(100, function(v) return { a = v, b = v } end))", TOO_LARGE },
    { "box:emit('a', 'a', 1, nest(500000, function(v) return { v } end))", TOO_DEEP },
    { "box:emit('a', 'a', 1, {}, nil, { delay_ms = math.maxinteger })", "delay_ms must be" },
    { "box:emit('a', 'a', 1, {}, nil, { [huge] = 1 })", "unknown option" },
    { "outbox.json(huge)", TOO_LARGE },
    { "outbox.json(('['):rep(4 << 20))", TOO_DEEP },
    { "outbox.json('[' .. ('0,'):rep((2 << 20) - 1))", "premature EOF" },
    { "outbox.json(('9'):rep(4 << 20))", "a number is out of range" },
    { "outbox.decode(huge)", TOO_LARGE },
    { "box:subscribe(huge, '*', print)", "name must be UTF-8 of at most 255 bytes" },
    { "box:subscribe('a', huge, print)", "patterns must be UTF-8 of at most 255 bytes" },
    { "box:subscribe('a', '*', print, { lanes = 257 })", "from 1 to 256" },
    { "box:webhook('a', { url = 'http://127.0.0.1/' .. huge })", "url must not be longer" },
    { "box:pending_count(huge)", "tenant must be UTF-8 of at most 255 bytes" },
    { "box:cleanup(huge)", "ISO 8601" },
    { "outbox.open('a.db', { allow_networks = huge })", "allow_networks" },
    { "outbox.open('a.db', { spool_bytes = 1 << 41 })", "spool_bytes must be" },
  }) do
    it(case[1] .. " is refused", function()
      local place = support.place()
      local message =
        run_capped(place, ("print(select(2, pcall(function() %s end)))"):format(case[1]))
      assert.is_true(#message < 400, "the message is not brief")
      assert.matches(case[2], message, nil, true)
      assert.same({}, place:view())
    end)
  end

  it("intake rows past a limit fail with the reason, and hold up no other", function()
    local place = support.place()
    place:open():close()
    place.store.query(
      place.url,
      [[INSERT INTO svelty_outbox_intake (eventType, aggregateType, aggregateId, payload) VALUES
        ('a', 'a', 1, printf('"%.*c"', 16000000, 'x')),
        ('a', 'a', 1, CAST(zeroblob(16000000) AS TEXT)),
        ('a', 'a', 1, printf('%.*c', 4000000, '[')),
        (printf('%.*c', 16000000, 'x'), 'a', 1, '{}'),
        ('a', 'a', 1, '{}')]]
    )
    run_capped(
      place,
      [[assert(box:subscribe("all", "*", function() end))
        repeat until assert(box:process_batch()).processed == 0]]
    )
    local sql =
      "SELECT status || ' ' || ifnull(lastError, '') AS line FROM svelty_outbox ORDER BY 1"
    local lines = {}
    for index, row in ipairs(place.store.query(place.url, sql)) do
      lines[index] = row.line
    end
    assert.same({
      "delivered ",
      "failed eventType is not 1 to 255 bytes of UTF-8",
      "failed the payload is not valid JSON: it is " .. TOO_LARGE,
      "failed the payload is not valid JSON: it is " .. TOO_LARGE,
      "failed the payload is not valid JSON: it is " .. TOO_DEEP,
    }, lines)
  end)

  it("the command refuses a line that never ends", function()
    local place = support.place()
    local command = "tr '\\0' x </dev/zero | %s bin/outbox --db %s emit"
    local output, status =
      capped(command:format(support.quote(support.lua), support.quote(place.url)))
    assert.matches("line 1", output)
    assert.is_true(status > 0 and status < 100 and not output:find("memory"), output)
  end)
end)
