--- `doctor`: looks for what keeps events from moving, and says what to do about each thing.
local arguments = require("outbox.cli.arguments")
local display = require("outbox.display")
local exit = require("outbox.cli.exit")
local outbox = require("outbox")
local terminal = require("outbox.cli.terminal")
local uv = require("luv")

local quote = arguments.quote

---@class outbox.cli.Finding
---@field check string
---@field level "ok"|"warning"|"problem"
---@field message string
---@field remedy? string

--- What a check calls for each thing that is amiss.
---@alias outbox.cli.Report fun(level: "warning"|"problem", message: string, remedy: string)

local OTHERS_MAY_READ_OR_WRITE = 6

---@param report outbox.cli.Report
local function check_kill_switch(report)
  local value = os.getenv("DISABLE_OUTBOX")
  if value == "true" then
    report(
      "problem",
      "DISABLE_OUTBOX is true: with this environment nothing is stored or delivered",
      "unset it here, and wherever producers and workers are started"
    )
  elseif value and value ~= "" and value ~= "false" then
    report(
      "warning",
      ("DISABLE_OUTBOX=%s has no effect"):format(value),
      "set it to true, or unset it"
    )
  end
end

---@param report outbox.cli.Report
---@param path string
local function check_access(report, path)
  local stat = uv.fs_stat(path)
  if stat and not uv.fs_access(path, stat.type == "directory" and "RWX" or "RW") then
    report(
      "problem",
      "this user may not read and write " .. path,
      ("run as its owner (uid %d), or share its group and `chmod g+rwX %s`"):format(
        stat.uid,
        quote(path)
      )
    )
  end
  if stat and stat.type == "file" and stat.mode & OTHERS_MAY_READ_OR_WRITE ~= 0 then
    local message = "%s is open to every user, with its payloads and secrets"
    report("warning", message:format(path), "chmod o-rw " .. quote(path))
  end
end

--- SQLite makes files beside the database, so its directory counts too.
---@param report outbox.cli.Report
---@param file? string
---@param spool_dir? string
local function check_permissions(report, file, spool_dir)
  if file then
    for _, path in ipairs({ file, file .. "-wal", file .. "-shm", file:match("^(.*/)") or "." }) do
      check_access(report, path)
    end
  end
  if spool_dir then
    check_access(report, spool_dir)
  end
end

---@param report outbox.cli.Report
---@param spool outbox.SpoolReport
---@param is_own_directory boolean no other store's spools belong in it
local function check_spool(report, spool, is_own_directory)
  local holds = ("%s holds %s"):format(spool.path, display.counted(spool.events, "event"))
  if spool.foreign and not is_own_directory then
    return
  elseif spool.problem then
    local remedy = "run `outbox doctor` as the file's owner; if it is damaged, move it away"
    report("problem", "a spool is stranded: " .. spool.problem, remedy)
  elseif spool.orphaned and spool.events > 0 and spool.foreign then
    local remedy = "put back the database that was here, and run `outbox doctor` on it"
    report("problem", holds .. " of a store that has been replaced", remedy)
  elseif spool.orphaned and spool.events > 0 then
    local remedy = "make room or free the store's lock, and run `outbox doctor` again"
    report("problem", holds .. " that could not be stored", remedy)
  end
end

---@param report outbox.cli.Report
---@param box outbox.Box
---@param about outbox.About
local function check_spools(report, box, about)
  for _, spool in ipairs(exit.unless(box:spools())) do
    local is_beside = about.file ~= nil and spool.path:find(about.file .. "-spool/", 1, true) == 1
    check_spool(report, spool, is_beside)
  end
  local directory = uv.fs_scandir(about.spool_dir)
  if not directory then
    return
  end
  for name in uv.fs_scandir_next, directory do
    if name:find("%.damaged$") then
      local message = ("%s/%s is a spool that was partly unreadable"):format(about.spool_dir, name)
      report("warning", message, "its other events are stored: look into it, then delete it")
    end
  end
end

---@param report outbox.cli.Report
---@param box outbox.Box
local function check_hosts(report, box)
  for _, host in ipairs(exit.unless(box:hosts())) do
    if host.problem then
      report(
        "problem",
        ("the events of the host database %s cannot be taken in: %s"):format(
          host.path,
          host.problem
        ),
        "let the worker's user read it; if it is gone for good, `outbox forget-host "
          .. quote(host.path)
          .. "`"
      )
    end
  end
end

---@param report outbox.cli.Report
---@param entry outbox.SubscriptionStats
---@param now integer
local function check_served(report, entry, now)
  local name, waiting = quote(entry.name), display.counted(entry.pending, "pending event")
  if entry.state == "unserved" then
    local start = entry.kind == "webhook"
        and "start `outbox worker` (with --handlers if it has a map)"
      or "start `outbox worker --handlers FILE`, or the program that subscribes it"
    report(
      "problem",
      ("%s has %s, and %s"):format(entry.name, waiting, display.trouble(entry, now)),
      ("%s; if it is obsolete, `outbox unsubscribe %s`"):format(start, name)
    )
  elseif entry.paused then
    local why = entry.note and (" (%s)"):format(entry.note) or ""
    local message = ("%s is paused, with %s%s"):format(entry.name, waiting, why)
    report("warning", message, "outbox resume " .. name)
  elseif entry.note then
    report("problem", ("%s: %s"):format(entry.name, entry.note), "outbox webhook test " .. name)
  end
end

---@param report outbox.cli.Report
---@param stats outbox.Stats
local function check_subscriptions(report, stats)
  if not stats.subscriptions[1] then
    local message = "there is no subscription, so events stay pending"
    report("warning", message, "run `outbox webhook add`, or `outbox worker --handlers FILE`")
  end
  for _, entry in ipairs(stats.subscriptions) do
    check_served(report, entry, stats.now)
  end
end

---@param report outbox.cli.Report
---@param stats outbox.Stats
local function check_dead_letters(report, stats)
  for _, entry in ipairs(stats.subscriptions) do
    if entry.failed > 0 then
      local which = "--subscription " .. quote(entry.name)
      report(
        "warning",
        ("%s has %s"):format(entry.name, display.counted(entry.failed, "dead letter")),
        ("see `outbox list --status dead %s`, then `outbox retry %s`"):format(which, which)
      )
    end
  end
end

--- Only a worker knows which networks it is allowed. If one is delivering, it has this one.
---@param report outbox.cli.Report
---@param box outbox.Box
---@param entry outbox.SubscriptionStats
local function check_address(report, box, entry)
  local result = exit.unless(box:check_webhook(entry.name))
  local is_moving = entry.served and not entry.note and entry.delivered > 0
  if result.blocked and not is_moving then
    local address = result.addresses[1].address
    report(
      "problem",
      ("%s: %s"):format(entry.name, result.problem),
      ("if it is meant, give the worker and this command --allow-network %s/%d"):format(
        address,
        address:find(":") and 128 or 32
      )
    )
  elseif not (result.ok or result.blocked) then
    local remedy = "check the name in `outbox webhook list`, and this machine's resolver"
    report("problem", ("%s: %s"):format(entry.name, result.problem), remedy)
  end
end

---@param report outbox.cli.Report
---@param box outbox.Box
---@param stats outbox.Stats
local function check_addresses(report, box, stats)
  for index, entry in ipairs(stats.subscriptions) do
    if entry.kind == "webhook" then
      check_address(report, box, entry)
      terminal.progress(index, "subscription", "Checked")
    end
  end
end

local REMEDY_OF_CODE = {
  not_found = "check --db; `outbox worker`, `outbox emit` or your program creates the store",
  format = "upgrade outbox if the format is newer; otherwise check --db, or restore a backup",
  unavailable = "check that the server runs, and the URL's host, port and login",
  not_installed = "install that rock",
  busy = "end the transaction that holds the store's lock",
  full = "make room on the disk",
}

--- Runs one check. If it finds nothing amiss, its one finding is `if_sound`.
---@param findings outbox.cli.Finding[]
---@param name string
---@param if_sound string
---@param check fun(report: outbox.cli.Report, ...)
---@param ... any
local function examine(findings, name, if_sound, check, ...)
  local before = #findings
  check(function(level, message, remedy)
    message, remedy = display.visible(message), display.visible(remedy)
    table.insert(findings, { check = name, level = level, message = message, remedy = remedy })
  end, ...)
  if #findings == before then
    table.insert(findings, { check = name, level = "ok", message = if_sound })
  end
end

---@param findings outbox.cli.Finding[]
---@param box outbox.Box
local function examine_store(findings, box)
  local about, stats = exit.unless(box:about()), exit.unless(box:stats())
  local current = ("%s, in format %d, which is this release's"):format(about.store, about.format)
  table.insert(findings, { check = "schema", level = "ok", message = current })
  examine(findings, "permissions", "in order", check_permissions, about.file, about.spool_dir)
  examine(findings, "spools", "none is stranded", check_spools, box, about)
  examine(findings, "hosts", "no host's database is out of reach", check_hosts, box)
  examine(findings, "subscriptions", "each is served", check_subscriptions, stats)
  examine(findings, "addresses", "no webhook's is blocked", check_addresses, box, stats)
  examine(findings, "dead letters", "none", check_dead_letters, stats)
end

---@param findings outbox.cli.Finding[]
---@param url string
---@param message string
---@param code outbox.Code
local function examine_refusal(findings, url, message, code)
  examine(findings, code == "format" and "schema" or "store", "", function(report)
    report("problem", message, REMEDY_OF_CODE[code] or "check --db, and the permissions")
  end)
  if uv.fs_stat(url) then
    examine(findings, "permissions", "in order", check_permissions, url)
  end
end

---@param findings outbox.cli.Finding[]
local function write_findings(findings)
  local rows = {}
  for _, finding in ipairs(findings) do
    rows[#rows + 1] = { terminal.badge(finding.level), finding.check, finding.message }
    rows[#rows + 1] = finding.remedy and { "", "", "remedy: " .. finding.remedy }
  end
  terminal.columns(rows)
end

local function doctor(args)
  local findings, healthy = outbox.array(), true
  examine(findings, "kill switch", "DISABLE_OUTBOX is not true here", check_kill_switch)
  -- What `open` would log, the checks find too.
  local box <close>, message, code = arguments.try_open(args, { log = function() end })
  if box then
    examine_store(findings, box)
  else
    examine_refusal(findings, arguments.url(args), message or "", code or "io")
  end
  for _, finding in ipairs(findings) do
    healthy = healthy and finding.level ~= "problem"
  end
  if args.json then
    terminal.json({ ok = healthy, findings = findings })
  else
    write_findings(findings)
  end
  return code == "not_found" and exit.NOT_FOUND or healthy and exit.OK or exit.UNHEALTHY
end

return function(parser)
  arguments.command(parser, {
    name = "doctor",
    summary = "Find what keeps events from moving, and say how to mend it.",
    details = "Run it as the worker's user, with its environment and its --allow-network.",
    examples = { "sudo -u outbox outbox --db /var/lib/outbox/outbox.db doctor" },
    run = doctor,
  })
end
