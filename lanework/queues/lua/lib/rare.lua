-- Redis defines a script's functions anew on each call, which takes longer than a job does.
-- So those that plain jobs do not need are defined at their first use, through `rare()`.
-- include finish

local rare_parts
local function rare()
  if rare_parts then return rare_parts end
-- include settle
-- include due
-- include parking
-- include looking_past
  rare_parts = {
    settle = settle, reconcile = reconcile, fire_timers = fire_timers,
    take_parked = take_parked, take_gated = take_gated, look_past = look_past,
  }
  return rare_parts
end
