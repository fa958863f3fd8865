/* Finds dyld's shared cache, which holds all of Apple's libraries, whether loaded yet or not. */
bool find_system_code(Code *found);
