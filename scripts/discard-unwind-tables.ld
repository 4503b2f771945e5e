/* A panic aborts, and a stripped binary has no names for a backtrace, so nothing reads the Rust code's unwind tables.
   `-C force-unwind-tables=no` does not remove them under LTO. The C library keeps its own. */
SECTIONS { /DISCARD/ : { *.rcgu.o(.eh_frame) } } INSERT AFTER .text;
