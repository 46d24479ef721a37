local support = require("spec.support")

local CAPACITY_AT, WRITTEN_AT = 16, 64

local function with_integer(bytes, offset, integer)
  return bytes:sub(1, offset) .. string.pack("=i8", integer) .. bytes:sub(offset + 9)
end

describe("what another program has damaged", function()
  it("is passed at once, if a spool's header claims a terabyte", function()
    local place = support.place()
    local producer = place:start([[
      local box = open({ flush_ms = 3600000 })
      box:emit("a", "b", 1, {})
      print(box:spools()[1].path)
      die()
    ]])
    producer:wait()
    local path = producer:output():match("[^\n]*")
    local bytes = with_integer(support.read_file(path), CAPACITY_AT, 1 << 40)
    support.write_file(path, with_integer(bytes, WRITTEN_AT, 1 << 40))
    assert.matches("are damaged", place:start("open():close()"):succeed(30000))
    assert.equal(1, #place:view())
  end)

  it("is kept within bounds, if it is a number in a stored definition", function()
    local place = support.place()
    local box = place:open()
    local events = support.collect(box, "all", "*", nil, function(event)
      return event.attempt > 1
    end)
    local definition = '{"patterns":["*"],"retry":{"base_ms":-8,"jitter":-1e300}}'
    place.store.query(
      place.url,
      ("UPDATE svelty_outbox_subscriptions SET definition = '%s'"):format(definition)
    )
    place.store.query(place.url, "UPDATE svelty_outbox_state SET generation = generation + 1")
    box:emit("a", "b", 1, {})
    support.wait_for("a retry", function()
      return assert(box:process_batch()) and #events >= 2
    end)
  end)
end)
