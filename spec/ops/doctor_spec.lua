local command = require("spec.ops.command")
local outbox = require("outbox")
local sqlite = require("spec.support.stores.sqlite")
local support = require("spec.support")
local uv = require("luv")

-- Returns the findings that are not "ok", and the exit status.
local function consult(place, ...)
  local output, status = command.run(place, "doctor", "--json", ...)
  local amiss = {}
  for _, finding in ipairs(outbox.decode(output).findings) do
    amiss[#amiss + 1] = finding.level ~= "ok" and finding or nil
  end
  return amiss, status
end

local function assert_finds(place, expected)
  local amiss, status = consult(place)
  assert.same({ 1, expected.status or 5 }, { #amiss, status }, outbox.encode(amiss))
  assert.equal(expected.check, amiss[1].check)
  assert.matches(expected.message, amiss[1].message, 1, true)
  assert.matches(expected.remedy, amiss[1].remedy, 1, true)
end

local function healthy(place)
  local box = place:open()
  support.collect(box, "s", "*")
  support.emit_many(box, 1)
  support.drain(box)
  return place, box
end

support.on_each_store("outbox doctor", function(new_place)
  it("finds nothing amiss in a healthy store", function()
    assert.same({ {}, 0 }, { consult((healthy(new_place()))) })
  end)

  it("finds a subscription whose worker is gone", function()
    local place = new_place()
    local box = place:open()
    support.advance(box, -600000)
    support.collect(box, "it's gone", "*")
    support.drain(box)
    assert_finds(place, {
      check = "subscriptions",
      message = "no worker has served it for 10m",
      remedy = [[outbox unsubscribe 'it'\''s gone']],
    })
  end)
end)

describe("outbox doctor", function()
  it("finds the kill switch", function()
    local place = healthy(support.place())
    support.setenv("DISABLE_OUTBOX", "true")
    assert_finds(place, { check = "kill switch", message = "is true", remedy = "unset it" })
  end)

  it("finds a newer format", function()
    local place, box = healthy(support.place())
    box:close()
    sqlite.query(place.url, "UPDATE svelty_outbox_format SET version = 99")
    assert_finds(place, { check = "schema", message = "format 99", remedy = "upgrade outbox" })
  end)

  it("finds a file that everyone can read", function()
    local place = healthy(support.place())
    assert(uv.fs_chmod(place.url, tonumber("644", 8)))
    local expected =
      { check = "permissions", message = "open to every user", remedy = "chmod o-rw" }
    expected.status = 0
    assert_finds(place, expected)
  end)

  it("finds a directory that this user may not write", function()
    local place, box = healthy(support.place())
    box:close()
    assert(uv.fs_chmod(place.dir, tonumber("500", 8)))
    support.defer(function()
      uv.fs_chmod(place.dir, tonumber("700", 8))
    end)
    local bound_by_modes = uv.getuid() == 0 and "setpriv --bounding-set=-dac_override env " or ""
    local output, status = support.shell(bound_by_modes .. command.line(place, "doctor"))
    assert.equal(5, status)
    assert.matches("this user may not read and write " .. place.dir, output, 1, true)
    assert.matches("remedy: run as its owner", output, 1, true)
  end)

  local function leave_spool(place)
    place:start("open({ flush_ms = 600000 }):emit('t', 'a', 1, {}) die()"):wait()
    return (support.shell(("printf %%s %s-spool/*"):format(place.url)))
  end

  it("finds a spool that cannot be read", function()
    local place, box = healthy(support.place())
    box:close()
    local spool = leave_spool(place)
    support.write_file(spool, ("junk"):rep(4096))
    assert_finds(place, { check = "spools", message = spool, remedy = "move it away" })
  end)

  it("finds a spool that was set aside as damaged", function()
    local place = healthy(support.place())
    assert(uv.fs_mkdir(place.dir .. "/spool", tonumber("700", 8)))
    support.write_file(place.dir .. "/spool/old.damaged", "")
    assert_finds(
      place,
      { check = "spools", message = "old.damaged", remedy = "delete", status = 0 }
    )
  end)

  it("finds the spool of a store that was replaced", function()
    local place = support.place()
    local spool = leave_spool(place)
    support.shell(("rm -f %s %s-wal %s-shm"):format(place.url, place.url, place.url))
    healthy(place)
    assert_finds(
      place,
      { check = "spools", message = spool .. " holds 1 event", remedy = "put back" }
    )
  end)

  it("finds a blocked address", function()
    local place = support.place()
    command.output(
      place,
      "webhook",
      "add",
      "shop",
      "http://127.0.0.1:" .. require("spec.webhooks.receiver").start().port
    )
    command.output(place, "worker", "--drain")
    assert_finds(
      place,
      { check = "addresses", message = "shop: ", remedy = "--allow-network 127.0.0.1/32" }
    )
    assert.same({ {}, 0 }, { consult(place, "--allow-network", "127.0.0.1/32") })
  end)

  it("finds a host's database that is gone", function()
    local place, box = healthy(support.place())
    local path = place.dir .. "/host.db"
    local connection = sqlite.connect(path)
    assert(box:attach(connection))
    box:close()
    connection:close()
    assert(os.remove(path))
    assert_finds(place, { check = "hosts", message = path, remedy = "outbox forget-host" })
    command.output(place, "forget-host", path)
    assert.same({ {}, 0 }, { consult(place) })
  end)

  it("warns of dead letters and of a pause", function()
    local place = support.place()
    assert(command.with_dead_letters(place):pause("index"))
    local text = command.output(place, "doctor")
    assert.matches("warning +subscriptions +index is paused.*remedy: outbox resume index", text)
    assert.matches("mail has 2 dead letters.*outbox retry %-%-subscription mail", text)
  end)
end)
