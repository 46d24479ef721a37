local command = require("spec.ops.command")
local outbox = require("outbox")
local support = require("spec.support")

local function status_of(...)
  return (select(2, command.run(...)))
end

support.on_each_store("the command", function(new_place)
  it("shows each subscription's standing, and points out one that nobody serves", function()
    local place = new_place()
    local box = command.with_dead_letters(place)
    support.collect(place:open(), "orphan", "*")
    box:emit("entry:create", "entry", 5, { n = 5 })
    assert(box:flush())

    local stats = command.json(place, "status")
    assert.same({ 1, 2, 2 }, { stats.pending, stats.delivered, stats.failed })
    local text = command.output(place, "status")
    assert.matches(
      "^1 pending %(the oldest for .-%), 2 failed, 2 delivered; 2 dead letters\n",
      text
    )
    assert.matches("\nindex +ok +1 +0 +%d[^\n]-/%a+ +0 +[^\n]-[ow]\n", text)
    assert.matches("\nmail +failing +1 +0 +%d[^\n]-/%a+ +2 ", text)
    assert.matches("\norphan +unserved +1 +0 [^\n]- never\n", text)
    assert.matches("! orphan: no worker has ever served it", text, 1, true)
  end)

  it("lists by filter, and shows each attempt's traceback", function()
    local place = new_place()
    local _, ids = command.with_dead_letters(place)
    local function listed(...)
      return support.pluck(command.json(place, "list", ...))
    end
    assert.same({ 4, 3, 2, 1 }, listed())
    assert.same({ 1, 2 }, listed("--oldest", "-n", "2"))
    assert.same({ 4, 2 }, listed("--status", "dead", "--since", "1h"))
    assert.same({ 3 }, listed("--aggregate-id", "3", "--type", "entry:*"))
    assert.equal("[]\n", command.output(place, "list", "--json", "--before", "2020-01-01"))
    assert.matches(
      ids[4]:gsub("%-", "%%-") .. " [^\n]* failed [^\n]*command.lua",
      command.output(place, "list")
    )

    local text = command.output(place, "show", ids[2])
    assert.matches(
      "mail: failed\n  Attempt 1 failed at .*mailbox is full\n  | stack traceback",
      text
    )
    local delivery = command.json(place, "show", ids[2]).deliveries[2]
    assert.matches("command.lua", delivery.history[1].detail)
  end)

  it("mends, and with --dry-run only counts", function()
    local place = new_place()
    local box, ids = command.with_dead_letters(place)
    local function says(sentence, ...)
      assert.equal(sentence .. "\n", command.output(place, ...))
    end
    local before = box:metrics()
    says("Would retry 2 dead letters.", "retry", "--all", "--dry-run")
    says("Would discard 1 dead letter.", "discard", ids[2], "--dry-run")
    says("Would replay 4 events.", "replay", "index", "--dry-run")
    says("Would delete 2 delivered events.", "cleanup", "--older-than", "2999-01-01", "--dry-run")
    says("Would remove mail, and discard 2 deliveries.", "unsubscribe", "mail", "--dry-run")
    assert.equal(2, status_of(place, "retry"))
    assert.equal(3, status_of(place, "discard", ids[2], ids[1]))
    assert.equal(before, box:metrics())

    says("Discarded 1 dead letter.", "discard", ids[2])
    says("Retried 1 dead letter.", "retry", "--subscription", "mail")
    says("Replayed 1 event.", "replay", "index", "--aggregate-id", "1")
    says("Deleted 0 delivered events.", "cleanup", "--older-than", "1h")
    says("Deleted 2 delivered events.", "cleanup", "--older-than", "2999-01-01")
    assert.same({ 4, 1 }, support.pluck(box:list({ status = "pending" }).events))
    says("Paused mail.", "pause", "mail")
    assert.is_true(box:stats().subscriptions[2].paused)
    says("Resumed mail.", "resume", "mail")
    assert.is_false(box:stats().subscriptions[2].paused)
    says("Removed mail, and discarded 1 delivery.", "unsubscribe", "mail")
    assert.equal(1, #box:stats().subscriptions)
  end)

  it("follows new events, each once", function()
    local place = new_place()
    local box = command.with_dead_letters(place)
    local tail = command.start(place, "tail", "--json", "-n", "2", "--type", "entry:*")
    tail:await_output('{"n":4}')
    box:emit("user:login", "user", 5, { n = 5 })
    box:emit("entry:update", "entry", 6, { n = 6 })
    tail:await_output('{"n":6}')
    tail:signal("sigint")
    assert.equal(130, tail:wait())
    local events = {}
    for line in tail:output():gmatch("({[^\n]*)\n") do
      events[#events + 1] = outbox.decode(line)
    end
    assert.same({ 3, 4, 6 }, support.pluck(events))
  end)
end)

describe("the command", function()
  local READING =
    { "status", "list", "show x", "tail", "metrics", "report", "doctor", "webhook list" }

  local function split(text)
    return table.unpack(require("pl.utils").split(text))
  end

  it("creates no store from a mistyped path", function()
    local place = support.place()
    for _, words in ipairs({
      "retry --all",
      "pause x",
      "cleanup --older-than 1d",
      table.unpack(READING),
    }) do
      local output, status, errors = command.run(place, split(words))
      assert.equal(3, status, words)
      assert.matches("there is no outbox at " .. place.url, output .. errors, 1, true)
    end
    assert.equal("", (support.shell("ls -A " .. place.dir)))
  end)

  it("tells a wrong command line from a missing thing and from a failure", function()
    local place = support.place()
    command.with_dead_letters(place)
    for words, expected in pairs({
      ["statu"] = { 2, "Did you mean 'status'" },
      ["list --since yesterday"] = { 2, "'yesterday' is not an age like 2h" },
      ["cleanup --older-than 7"] = { 2, "'7' is not an age" },
      ["cleanup --older-than 1798877608"] = { 2, "epoch milliseconds" },
      ["list --type a*b"] = { 2, "must be an event type" },
      ["worker --retain 7"] = { 2, "'7' is not a duration" },
      ["show nothing"] = { 3, "there is no event nothing" },
      ["pause nobody"] = { 3, "there is no subscription nobody" },
      ["webhook remove mail"] = { 3, "there is no webhook mail" },
      ["forget-host /nowhere.db"] = { 3, "no host's database at /nowhere.db" },
    }) do
      local _, status, errors = command.run(place, split(words))
      assert.equal(expected[1], status, words)
      assert.matches(expected[2], errors, 1, true)
    end
    local errors, status = support.shell(command.line(place, "report") .. " >/dev/full")
    assert.same(
      { 1, "outbox: cannot write the output: No space left on device\n" },
      { status, errors }
    )
  end)

  it("takes the store from OUTBOX_DB, and options after the command", function()
    local place = support.place()
    command.with_dead_letters(place)
    local words = { support.lua, "bin/outbox", "status", "--json" }
    assert.equal(2, outbox.decode(support.spawn(words, { OUTBOX_DB = place.url }):succeed()).failed)
    assert.equal(2, support.spawn(words, { OUTBOX_DB = "" }):wait())
  end)

  it("lets no control character reach the terminal", function()
    local place, evil = support.place(), "\27]0;x\7\r\127\u{9b}31m\u{202e}"
    local box = place:open()
    support.collect(box, "s" .. evil, "*", nil, function()
      return nil, outbox.permanent("failed" .. evil .. "\nStatus     delivered")
    end)
    local id = box:emit("t" .. evil, "a" .. evil, "i" .. evil, { evil }, "n" .. evil)
    support.drain(box)
    for _, words in ipairs({ "status", "list", "show " .. id, "doctor", "report", "metrics" }) do
      for _, suffix in ipairs({ "", " --json" }) do
        local shown = command.on_terminal(place, split(words .. suffix))
        shown = shown:gsub("\27%[%d+m", ""):gsub("\r\27%[K", ""):gsub("\r\n", "\n")
        assert.matches("u001b]0;x\\+u0007\\+r\\+u007f\\+u009b31m\\+u202e", shown)
        assert.is_nil(
          shown:find("[\0-\9\11-\31\127]") or shown:find("\u{9b}") or shown:find("\u{202e}")
        )
        assert.is_nil(shown:find("\nStatus +delivered"))
      end
    end
    local event = command.json(place, "show", id)
    assert.same({ "t" .. evil, evil }, { event.type, event.payload[1] })
  end)

  it("shows a row of the intake table that is not JSON", function()
    local place = support.place()
    local box = place:open()
    support.collect(box, "s", "*")
    place:insert_intake({
      eventType = "t",
      aggregateType = "a",
      aggregateId = "1",
      payload = '{"a":["\\',
    })
    support.drain(box)
    local event = command.json(place, "list")[1]
    assert.same({ "failed", '{"a":["\\' }, { event.status, event.invalid_payload })
    assert.matches('"a": %[', command.output(place, "show", event.id))
  end)

  it("shows progress on a terminal, and only there", function()
    local line = '{"type":"t","aggregate_type":"a","aggregate_id":1,"payload":1}'
    local function slow_emit(place)
      local feed = "(for _ in $(seq 999); do [ -e %s ] || sleep 0.05; done; sleep 0.3;"
        .. " yes '%s' | head -3) 2>&- | "
      return feed:format(place.url, line) .. command.line(place, "emit")
    end
    assert.equal("Stored 3 events.\n", (support.shell(slow_emit(support.place()))))
    local script = "TERM=xterm script --quiet --command %s /dev/null </dev/null"
    local shown = support.shell(script:format(support.quote(slow_emit(support.place()))))
    assert.matches("\rStored %d events?…\27%[K.*\r\27%[KStored 3 events%.", shown)
  end)

  it("has examples in the help of every command, and completes in bash", function()
    local place = support.place()
    local function check_commands_of(parent)
      local listing = command.output(place, split(parent .. " --help")):match("Commands:(.-)\n\n")
      local count = 0
      for name in listing:gmatch("\n   (%l%S*)") do
        local help = command.output(place, split(("%s %s --help"):format(parent, name)))
        assert(name == "help" or name == "completion" or help:find("Examples:.*outbox"), name)
        count = count + 1
      end
      return count
    end
    assert.same({ 20, 5 }, { check_commands_of("--json"), check_commands_of("webhook") })

    support.write_file(place.dir .. "/complete", command.output(place, "completion", "bash"))
    local script = "source %s/complete; COMP_WORDS=(outbox retry --dr); COMP_CWORD=2; _outbox;"
      .. ' echo "${COMPREPLY[@]}"'
    assert.equal(
      "--dry-run\n",
      (support.shell("bash -c " .. support.quote(script:format(place.dir))))
    )
  end)
end)
