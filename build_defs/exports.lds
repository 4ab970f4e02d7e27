/* Keeps the C++ runtime's symbols from meeting TensorFlow's copies of them. */
{
  global: rlops_*;
  local: *;
};
