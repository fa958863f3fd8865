/* Which code is Apple's, in the libraries that are loaded now and in those that come later. */
bool watch_apples_code(void);
bool is_apples_code(uintptr_t address);
