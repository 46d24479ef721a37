-- What the benchmark's suites share: the workload, clocks, processes, peers and the report.
local outbox = require("outbox")
local uv = require("luv")

local harness = {}

-- Each figure is the median of so many runs. SCALE multiplies the sizes of the workloads.
harness.RUNS = math.tointeger(tonumber(os.getenv("RUNS") or "3"))
local SCALE = tonumber(os.getenv("SCALE") or "1")

function harness.scaled(count)
  return math.max(math.floor(count * SCALE), 1)
end

-- The payload of peers/queue.mjs, about 252 bytes as JSON, built anew each time.
function harness.event(seq)
  return {
    seq = seq,
    type = "order.created",
    order = "ord_" .. (10000000 + seq),
    amount = 1999 + seq % 500,
    currency = "EUR",
    paid = seq % 2 == 0,
    at = 1798872000000 + seq,
    customer = { id = 1000 + seq % 9000, email = "ada@example.com", country = "DE" },
    items = { "sku-1001", "sku-2002", "sku-3003" },
    note = "leave at door",
  }
end

-- Emits `count` of those, each on its own aggregate, and waits until they are committed.
function harness.fill(box, count)
  local event = harness.event
  for seq = 1, count do
    box:emit("order.created", "order", seq, event(seq))
  end
  assert(box:flush())
end

-- Milliseconds, on a clock that all processes share.
function harness.now()
  return uv.hrtime() / 1e6
end

function harness.time(fn, ...)
  local start = harness.now()
  fn(...)
  return harness.now() - start
end

function harness.peak_rss_mb()
  local status <close> = assert(io.open("/proc/self/status"))
  return tonumber(status:read("a"):match("VmHWM:%s*(%d+)")) / 1024
end

function harness.quantile(numbers, fraction)
  local sorted = table.move(numbers, 1, #numbers, 1, {})
  table.sort(sorted)
  return sorted[math.max(math.ceil(fraction * #sorted), 1)]
end

-- Runs each contender once a round, so that drift hits all alike. A contender returns a number or
-- a table of numbers; so does this for each of them, with the medians.
function harness.medians(contenders)
  local samples, medians = {}, {}
  for _ = 1, harness.RUNS do
    for name, run in pairs(contenders) do
      samples[name] = samples[name] or {}
      table.insert(samples[name], (run()))
      harness.clean_up_run()
    end
  end
  for name, runs in pairs(samples) do
    medians[name] = type(runs[1]) == "table" and {} or harness.quantile(runs, 0.5)
    for field, value in pairs(type(runs[1]) == "table" and runs[1] or {}) do
      local values = {}
      for index, run in ipairs(runs) do
        values[index] = run[field]
      end
      medians[name][field] = type(value) == "number" and harness.quantile(values, 0.5) or value
    end
  end
  return medians
end

local function command_line(words)
  local quoted = {}
  for index, word in ipairs(words) do
    quoted[index] = "'" .. tostring(word):gsub("'", "'\\''") .. "'"
  end
  return table.concat(quoted, " ")
end

local root

local function make_dir(kind)
  root = root or assert(uv.fs_mkdtemp(uv.os_tmpdir() .. "/outbox-bench-XXXXXX"))
  uv.fs_mkdir(root .. "/" .. kind, tonumber("700", 8))
  return assert(uv.fs_mkdtemp(root .. "/" .. kind .. "/XXXXXX"))
end

-- A new directory that lasts for one contender's run.
function harness.scratch_dir()
  return make_dir("run")
end

-- A new directory that lasts until the benchmark ends.
function harness.lasting_dir()
  return make_dir("lasting")
end

function harness.clean_up_run()
  return root and os.execute(command_line({ "rm", "-rf", root .. "/run" }))
end

function harness.clean_up()
  return root and os.execute(command_line({ "rm", "-rf", root }))
end

-- Starts a program that prints lines of JSON. `read()` returns the next, and `finish()` waits for
-- the program's end and returns the last.
function harness.start(words)
  local line = command_line(words)
  local pipe, process = assert(io.popen("exec " .. line)), {}
  function process.read()
    return outbox.decode(assert(pipe:read("l"), "no answer from " .. line))
  end
  function process.finish()
    local last = pipe:read("a"):match("([^\n]*)\n?$")
    assert(pipe:close(), "failed: " .. line)
    return last ~= "" and outbox.decode(last) or nil
  end
  return process
end

-- Runs bench/roles/NAME.lua in a process of its own. It gets `request` from `harness.request()`.
function harness.role(name, request)
  return harness.start({ uv.exepath(), "bench/roles/" .. name .. ".lua", outbox.encode(request) })
end

function harness.request()
  return outbox.decode(arg[1])
end

function harness.answer(value)
  io.stdout:write(outbox.encode(value), "\n"):flush()
end

-- Runs a script of bench/peers, and returns what it printed.
function harness.peer(script, ...)
  return harness.start({ "node", "bench/peers/" .. script, ... }).finish()
end

-- To three digits.
function harness.show(number, unit)
  local rounded = tonumber(("%.3g"):format(number))
  local grouped = ("%.0f")
    :format(rounded)
    :reverse()
    :gsub("(%d%d%d)", "%1,")
    :gsub(",$", "")
    :reverse()
  return (rounded < 1000 and ("%g"):format(rounded) or grouped) .. (unit and " " .. unit or "")
end

function harness.heading(title)
  print(("\n### %s\n"):format(title))
  print("| measure | outbox | beside | ratio | target | |\n|---|--:|--:|--:|--:|---|")
end

-- One line of the report: { measure, unit, ours, theirs, beside, at_least or at_most }. With
-- `theirs`, the target is for the ratio of ours to theirs, and without it for ours.
function harness.report(row)
  local ratio = row.theirs and row.ours / row.theirs
  local value, bound = ratio or row.ours, row.at_least or row.at_most
  local met = bound and (row.at_least and value >= bound or row.at_most and value <= bound)
  print(("| %s |"):format(table.concat({
    row.measure,
    harness.show(row.ours, row.unit),
    row.theirs and ("%s %s"):format(row.beside, harness.show(row.theirs, row.unit)) or "",
    ratio and ("%.2fx"):format(ratio) or "",
    bound and ("%s %g%s"):format(row.at_least and "≥" or "≤", bound, ratio and "x" or "") or "",
    bound and (met and "met" or "MISSED") or "",
  }, " | ")))
  io.stdout:flush()
end

-- The usual line: two figures that have `per_s`.
function harness.compare_rates(measure, ours, beside, theirs, at_least)
  local row = { measure = measure, unit = "/s", beside = beside, at_least = at_least }
  row.ours, row.theirs = ours.per_s, theirs.per_s
  harness.report(row)
end

return harness
